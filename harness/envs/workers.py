"""Engines in supervised processes: started on demand, given deadlines, recycled, and replaced."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

from harness.core.errors import HarnessError

TRIES = 3
T = TypeVar("T")


class WorkerFault(HarnessError):
    """The engine failed, died or hung. That is never the agent's failure."""


@dataclass(frozen=True)
class Recipe:
    name: str
    command: Sequence[str]
    """It must call `serving.serve`, which reads two further arguments."""
    deadline: float
    """Seconds for one call, the start included."""
    lifetime: int
    """Episodes after which a worker is replaced."""
    environment: Mapping[str, str] | None = None
    folder: str | None = None


class Worker:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._lock = threading.Lock()
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(recipe.deadline)
        self._replies = self._channel.makefile("rb")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self.process = subprocess.Popen(
                [*recipe.command, str(theirs.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                cwd=recipe.folder,
                env=recipe.environment,
                start_new_session=True,
            )
        self.stop = weakref.finalize(self, _kill, self.process)
        self.opened = self.live = 0

    def call(self, method: str, *arguments: object) -> Any:
        """After any fault the worker is stopped, since its state is unknown."""
        with self._lock:
            try:
                self._channel.sendall(f"{json.dumps([method, arguments])}\n".encode())
                reply = json.loads(self._replies.readline())
            except TimeoutError:
                reply = {"error": f"no answer in {self._recipe.deadline:g} s"}
            except (OSError, ValueError):
                reply = {"error": f"it died. {self._last_words()}"}
            except BaseException:  # the reply would be taken for the next call's
                self.stop()
                raise
            if "error" in reply:
                self.stop()
                raise WorkerFault(f"{self._recipe.name} failed in {method}: {reply['error']}")
        return reply["result"]

    def _last_words(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 1000))
        return self._log.read().decode(errors="replace").strip().rpartition("\n")[2]


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Pool:
    """For deterministic engines, with `open(key, ...)`, `close(key)` and other methods of a key."""

    def __init__(self, recipe: Recipe, size: int) -> None:
        self.recipe = recipe
        self.size = size
        self.workers: list[Worker] = []
        self.faults = 0
        self._keys = count()
        self._lock = threading.Lock()

    def call(self, method: str, *arguments: object) -> Any:
        """One that belongs to no episode."""
        lease = self.lease()
        try:
            return lease.send(method, *arguments)
        finally:
            lease.release()

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        """One that waits on a worker."""
        # A lone worker answers in turn anyway, and waiting here keeps a run's batches repeatable.
        return (
            function(*arguments)
            if self.size == 1
            else await asyncio.to_thread(function, *arguments)
        )

    def lease(self) -> "Lease":
        return Lease(self, next(self._keys))

    def close(self) -> None:
        for worker in self.workers:
            worker.stop()

    def take(self) -> Worker:
        """The least busy of those in service."""
        with self._lock:
            self.workers = [worker for worker in self.workers if worker.stop.alive]
            serving = [worker for worker in self.workers if worker.opened < self.recipe.lifetime]
            if len(serving) < self.size and all(worker.live for worker in serving):
                serving.append(Worker(self.recipe))
                self.workers.append(serving[-1])
            worker = min(serving, key=lambda worker: worker.live)
            worker.opened += 1
            worker.live += 1
            return worker

    def give_back(self, worker: Worker) -> None:
        with self._lock:
            worker.live -= 1
            if not worker.live and worker.opened >= self.recipe.lifetime:
                worker.stop()


class Lease:
    """One episode's place in a pool. If its worker fails, it is replayed on another."""

    def __init__(self, pool: Pool, key: int) -> None:
        self._pool = pool
        self._key = key
        self._worker: Worker | None = None
        self._history: list[tuple[str, tuple[object, ...], Any]] = []

    async def call(self, method: str, *arguments: object) -> Any:
        return await self._pool.run(self.call_now, method, *arguments)

    def call_now(self, method: str, *arguments: object) -> Any:
        result = self.send(method, self._key, *arguments)
        self._history.append((method, (self._key, *arguments), result))
        return result

    def send(self, method: str, *arguments: object) -> Any:
        tries = 0
        while True:
            try:
                return (self._worker or self._restore()).call(method, *arguments)
            except WorkerFault:
                self.release()
                self._pool.faults += 1
                if (tries := tries + 1) == TRIES:
                    raise

    def close(self) -> None:
        if self._worker and self._worker.stop.alive and self._history:
            with suppress(WorkerFault):
                self._worker.call("close", self._key)
        self.release()

    def release(self) -> None:
        if self._worker:
            self._pool.give_back(self._worker)
        self._worker = None

    def _restore(self) -> Worker:
        self._worker = worker = self._pool.take()
        for method, arguments, result in self._history:
            if worker.call(method, *arguments) != result:
                raise HarnessError(f"{self._pool.recipe.name} did not repeat an episode exactly.")
        return worker
