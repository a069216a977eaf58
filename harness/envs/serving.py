"""A worker's side of `workers.py`. It imports only the standard library, to run in any Python."""

import json
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable


def serve(make_engine: Callable[[], object]) -> None:
    """Answer calls to the engine's methods until the harness goes away."""
    threading.Thread(target=_die_with, args=[int(sys.argv[-1])], daemon=True).start()
    channel = socket.socket(fileno=int(sys.argv[-2]))
    engine = make_engine()
    for line in channel.makefile("rb"):
        method, arguments = json.loads(line)
        try:
            reply = json.dumps({"result": getattr(engine, method)(*arguments)})
        except Exception:
            reply = json.dumps({"error": traceback.format_exc().strip().splitlines()[-1]})
        channel.sendall(f"{reply}\n".encode())
    os.killpg(0, signal.SIGKILL)


def _die_with(parent: int) -> None:
    """A busy worker would not notice its channel close. Its children go with it."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os.killpg(0, signal.SIGKILL)
