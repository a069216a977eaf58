"""Pretraining plays the same scripts many times, and the engine is deterministic."""

from typing import Any, TypeAlias

from harness.envs.workers import Lease

Memory: TypeAlias = dict[tuple[object, ...], tuple[Any, "Memory"]]
"""A tree: from a call to its result and to the calls that have followed it."""


class Recall:
    """A lease that goes to its worker only when an episode does something new."""

    def __init__(self, lease: Lease, memory: Memory) -> None:
        self._lease = lease
        self._memory = memory
        self._unsent: list[tuple[Any, ...]] = []

    async def call(self, method: str, *arguments: object) -> Any:
        self._unsent.append(call := (method, *arguments))
        if call not in self._memory:
            results = [await self._lease.call(*unsent) for unsent in self._unsent]
            self._memory[call] = results[-1], {}
            self._unsent = []
        result, self._memory = self._memory[call]
        return result

    def close(self) -> None:
        self._lease.close()
