"""Repeats a replica's calls across its faults."""

import asyncio
from collections.abc import Awaitable, Callable

from harness.core.errors import HarnessError
from harness.sampling.vllm.replica import Refusal, Replica, within

TRIES = 3


class Supervisor:
    def __init__(self, replica: Replica, timeout: float) -> None:
        self._replica, self._timeout = replica, timeout
        self._recovery: asyncio.Task[None] | None = None
        """The latest. One fault fails many calls, which all wait for the same recovery."""

    async def call[T](self, make: Callable[[Replica], Awaitable[T]]) -> T:
        tries = 0
        while True:
            if known := self._recovery:
                await asyncio.shield(known)
            try:
                return await within(self._timeout, self._replica, make(self._replica))
            except HarnessError as fault:
                if isinstance(fault, Refusal) or (tries := tries + 1) == TRIES:
                    raise
                if self._recovery is known:
                    self._recovery = asyncio.create_task(self._replica.recover(fault))
