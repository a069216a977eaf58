"""Engines in supervised processes: started on demand, given deadlines, recycled, and replaced."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any

from harness.core.errors import HarnessError
from harness.core.faults import retrying
from harness.envs import serving
from harness.envs.base import Environment

TRIES = 3
type EngineCall = tuple[Any, ...]
"""A method's name and its arguments."""
_FATAL = object()
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class WorkerFault(HarnessError):
    """The engine failed, died or hung. That is never the agent's failure."""


class _Stopped(WorkerFault):
    """Before this call, which is therefore not the cause."""


class _EveryTime(WorkerFault):
    """In this very call, on workers that had answered all before it."""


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
    if_fatal: Mapping[str, Any] = field(default_factory=dict)
    """By method, for those that carry the agent's doing: the result once that has brought down
    every worker that it was tried on. It must end the episode."""
    harmless: EngineCall = ()
    """One of those that must work in a new episode, or else the engine is at fault after all."""
    is_inert: Callable[[Any], bool] = lambda result: False
    """Whether a call with this result has changed nothing."""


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
            if not self.stop.alive:
                raise _Stopped(f"{self._recipe.name} has been stopped.")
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

    def close(self) -> None:
        self.stop()

    def _last_words(self) -> str:
        with suppress(subprocess.TimeoutExpired):  # its channel closes before it writes them
            self.process.wait(1)
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 1000))
        return self._log.read().decode(errors="replace").strip().rpartition("\n")[2]


def keeper(name: str, deadline: float) -> Worker:
    """A `serving.Keeper`."""
    return Worker(Recipe(name, [sys.executable, "-I", serving.__file__], deadline, lifetime=1))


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
        self.keys = count()
        self.closed = False
        self._lock = threading.Lock()

    def call(self, method: str, *arguments: object) -> Any:
        """One that belongs to no episode."""
        lease = self.lease()
        try:
            return lease.send(method, *arguments)
        finally:
            lease.release()

    async def run[T](self, function: Callable[..., T], *arguments: object) -> T:
        """One that waits on a worker."""
        # A lone worker answers in turn anyway, and waiting here keeps a run's batches repeatable.
        return (
            function(*arguments)
            if self.size == 1
            else await asyncio.to_thread(function, *arguments)
        )

    def lease(self) -> "Lease":
        return Lease(self)

    def close(self) -> None:
        with self._lock:
            self.closed = True
            for worker in self.workers:
                worker.stop()

    def take(self) -> Worker:
        """The least busy of those in service."""
        with self._lock:
            if self.closed:
                raise HarnessError(f"{self.recipe.name} has been closed.")
            self.workers = [worker for worker in self.workers if worker.stop.alive]
            active = [worker for worker in self.workers if worker.opened < self.recipe.lifetime]
            if len(active) < self.size and all(worker.live for worker in active):
                active.append(Worker(self.recipe))
                self.workers.append(active[-1])
            worker = min(active, key=lambda worker: worker.live)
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

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._recipe = pool.recipe
        self._key = next(pool.keys)
        self._worker: Worker | None = None
        self._history: list[tuple[EngineCall, Any]] = []
        self._seen = 0
        """How much of the history the worker has."""
        self._is_lost = False

    async def call(self, method: str, *arguments: object) -> Any:
        return await self._pool.run(self.call_now, method, *arguments)

    def call_now(self, method: str, *arguments: object) -> Any:
        call = (method, *arguments)
        if self._is_lost or (result := self._answer(call)) is _FATAL:
            self._is_lost = True
            return self._recipe.if_fatal[method]
        if not self._recipe.is_inert(result):
            self._advance(call, result)
        return result

    def send(self, method: str, *arguments: object) -> Any:
        tries = own = 0
        while True:
            worker = None
            try:
                worker = self._catch_up()
                return worker.call(method, *arguments)
            except _Stopped:
                self.release()
            except WorkerFault as fault:
                self.release()
                if self._pool.closed:
                    raise
                self._pool.faults += 1
                tries, own = tries + 1, own + bool(worker)
                if tries == TRIES:
                    raise (_EveryTime if own == TRIES else WorkerFault)(str(fault)) from None
                retrying("a worker", str(fault))

    def close(self) -> None:
        if self._worker and self._seen:
            try:
                self._worker.call("close", self._key)
            except _Stopped:
                pass
            except WorkerFault as fault:  # its other episodes will be replayed
                retrying("a worker", str(fault))
        self.release()

    def release(self) -> None:
        if self._worker:
            self._pool.give_back(self._worker)
        self._worker, self._seen = None, 0

    def _answer(self, call: EngineCall) -> Any:
        try:
            result = self._send_own(call)
        except _EveryTime as fault:
            if call[0] not in self._recipe.if_fatal:
                raise
            retrying("a worker", str(fault))
            del self._history[1:]
            self._send_own(self._recipe.harmless)
            return _FATAL
        self._seen += not self._recipe.is_inert(result)
        return result

    def _send_own(self, call: EngineCall) -> Any:
        return self.send(call[0], self._key, *call[1:])

    def _advance(self, call: EngineCall, result: Any) -> None:
        self._history.append((call, result))

    def _catch_up(self) -> Worker:
        self._worker = worker = self._worker or self._pool.take()
        for (method, *arguments), result in self._history[self._seen :]:
            if _essence(worker.call(method, self._key, *arguments)) != _essence(result):
                raise HarnessError(
                    f"{self._recipe.name} did not repeat an episode exactly. "
                    "The same command resumes the run."
                )
            self._seen += 1
        return worker


def _essence(result: object) -> str:
    """An agent's code may print an object's address, which differs in each process."""
    return _ADDRESS.sub("", json.dumps(result))


class PooledEnvironment(Environment):
    """Its settings have `workers`."""

    @abstractmethod
    def recipe(self) -> Recipe: ...

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.recipe(), self.settings.workers)

    def close(self) -> None:
        if pool := vars(self).pop("pool", None):
            pool.close()
