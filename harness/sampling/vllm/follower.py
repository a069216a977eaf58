"""Runs in vLLM's processes, so that they end with the run even when that is killed."""

import os
import signal
import threading
import time


class Follower:
    """Mixed into the workers of an engine in process."""

    def die_with(self, ancestor: int) -> None:
        import psutil

        def watch() -> None:
            try:
                while ancestor in (parent.pid for parent in psutil.Process().parents()):
                    time.sleep(1)
            finally:
                os.kill(os.getpid(), signal.SIGKILL)

        threading.Thread(target=watch, daemon=True).start()
