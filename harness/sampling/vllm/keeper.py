"""Runs in other processes, so that vLLM's end with the run even when that is killed."""

import os
import signal
import subprocess
import threading
import time

from harness.envs.serving import serve


class Keeper:
    """A server's parent. As a worker, it takes its whole process group with it."""

    def start(self, command: list[str], log: str) -> None:
        output = os.open(log, os.O_WRONLY | os.O_APPEND)
        self._server = subprocess.Popen(command, stdout=output, stderr=output)

    def exit_status(self) -> int | None:
        return self._server.poll()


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


if __name__ == "__main__":
    serve(Keeper)
