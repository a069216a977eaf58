"""Samples from vLLM replicas, and keeps their adapters in step with the learner's."""

import asyncio
import shutil
import threading
from asyncio import run_coroutine_threadsafe
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from itertools import count
from pathlib import Path
from typing import Protocol
from uuid import uuid4

from harness.core.types import AdapterVersion
from harness.models.adapters import Adapters
from harness.sampling.base import Request, Sample
from harness.sampling.vllm.in_process import start_engine
from harness.sampling.vllm.launch import Launch
from harness.sampling.vllm.replica import Published, Replica
from harness.sampling.vllm.routing import Router
from harness.sampling.vllm.servers import open_servers
from harness.sampling.vllm.supervisor import Supervisor


class Trainer(Protocol):
    adapters: Adapters

    def release_memory(self) -> None: ...


class VllmSampler:
    """Replicas live on another thread's event loop, so that an update can wait for them."""

    def __init__(
        self,
        replicas: Sequence[Replica],
        loop: asyncio.AbstractEventLoop,
        learner: Trainer | None,
        staging: Path,
        timeout: float,
    ) -> None:
        self._replicas, self._loop = replicas, loop
        self._supervisors = [Supervisor(replica, timeout) for replica in replicas]
        self._learner, self._staging = learner, staging
        self._router = Router(len(replicas))
        self._published: dict[AdapterVersion, Published] = {}
        self._numbers = count(1)
        self._in_flight: set[Future[Sample]] = set()
        self._asleep = False

    async def sample(self, request: Request) -> Sample:
        self._wake()
        adapter = self._publish(request.adapter.name) if request.adapter else None
        supervisor = self._supervisors[self._router.place(request.episode, request.tokens)]
        reply = self._submit(supervisor, lambda replica: replica.sample(request, adapter))
        self._in_flight.add(reply)
        try:
            return await asyncio.wrap_future(reply)
        finally:
            self._in_flight.remove(reply)

    def release(self, episode: Hashable) -> None:
        self._router.release(episode)

    def sleep(self) -> None:
        """Leave the GPUs to the learner until the next request."""
        if not self._asleep:
            wait(self._in_flight)  # which sleep would abort
            self._on_each(lambda replica: replica.sleep())
            self._asleep = True

    def score(self, tokens: Sequence[int], folder: Path | None) -> dict[str, list[float]]:
        """Each replica's log-probabilities of tokens, under an adapter that is then deleted."""
        adapter = self._load("probe", folder) if folder else None
        found = self._on_each(lambda replica: replica.score(tokens, adapter))
        if adapter:
            self._unload(adapter)
        return {replica.name: each for replica, each in zip(self._replicas, found, strict=True)}

    def _wake(self) -> None:
        if self._asleep and self._learner:
            self._learner.release_memory()
            self._on_each(lambda replica: replica.wake())
            self._asleep = False

    def _publish(self, name: str) -> Published | None:
        """The adapter as the learner has it now, on every replica."""
        assert self._learner
        adapters = self._learner.adapters
        version = adapters.current(name)
        if version and version not in self._published:
            for old in [old for old in self._published if old != adapters.current(old.name)]:
                wait(self._in_flight)
                self._unload(self._published.pop(old))
            folder = self._staging / f"{version.name}-{version.version}"
            adapters.save(version.name, folder)
            self._published[version] = self._load(version.name, folder)
        return self._published[version] if version else None

    def _load(self, name: str, folder: Path) -> Published:
        # Other runs may share a server.
        adapter = Published(f"{name}-{uuid4().hex}", next(self._numbers), folder)
        self._on_each(lambda replica: replica.load(adapter))
        return adapter

    def _unload(self, adapter: Published) -> None:
        self._on_each(lambda replica: replica.unload(adapter))
        shutil.rmtree(adapter.folder)

    def _on_each[T](self, call: Callable[[Replica], Awaitable[T]]) -> list[T]:
        results = [self._submit(supervisor, call) for supervisor in self._supervisors]
        return [result.result() for result in results]

    def _submit[T](
        self, supervisor: Supervisor, call: Callable[[Replica], Awaitable[T]]
    ) -> Future[T]:
        return run_coroutine_threadsafe(supervisor.call(call), self._loop)


@asynccontextmanager
async def start_sampler(
    launch: Launch, learner: Trainer | None, staging: Path
) -> AsyncIterator[VllmSampler]:
    """Adapters reach the replicas through the folder `staging`."""
    if learner:
        learner.release_memory()
    start = start_engine if launch.settings.engine == "vllm" else open_servers
    with _background_loop() as loop:
        stack = AsyncExitStack()
        try:
            starting = run_coroutine_threadsafe(stack.enter_async_context(start(launch)), loop)
            replicas = await asyncio.wrap_future(starting)
            yield VllmSampler(replicas, loop, learner, staging, launch.settings.timeout)
        finally:
            run_coroutine_threadsafe(stack.aclose(), loop).result()


@contextmanager
def _background_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """On leaving, its tasks are cancelled and waited for."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop):
            loop.run_forever()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
