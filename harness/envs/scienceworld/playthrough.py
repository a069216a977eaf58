"""An episode's way through the engine, which is asked only for what no episode has met before.

The engine is deterministic, so the task and the commands so far decide every reply.
"""

import sys
from itertools import count
from typing import Any

from harness.core.types import Task
from harness.envs.workers import Pool

REMEMBERED = 100_000
"""Replies. Beyond this all are forgotten, which bounds the memory of a long run."""


class Memory:
    def __init__(self) -> None:
        self.replies: dict[tuple[object, object], tuple[int, dict[str, Any]]] = {}
        """From a point and a command to the next point and the reply."""
        self.points = count()


class Playthrough:
    def __init__(
        self, pool: Pool, memory: Memory, task: Task, simplifications: str, hidden: bool
    ) -> None:
        self._lease = pool.lease()
        self._memory = memory
        name, _, variation = task.id.partition("/")
        self._scene = (name, int(variation), simplifications, hidden)
        self._is_open = False
        self._unsent: list[str] = []
        known = memory.replies.get((None, self._scene))
        self._point, self.first = known or self._remember((None, self._scene), self._open())

    def step(self, command: str) -> dict[str, Any]:
        key = (self._point, command)
        if known := self._memory.replies.get(key):
            self._unsent += [command] if known[1]["valid"] else []
        else:
            if not self._is_open:
                self._open()
            known = self._remember(key, self._lease.call_now("play", [*self._unsent, command]))
            self._unsent = []
        point, reply = known
        self._point = point if reply["valid"] else self._point
        return reply

    def close(self) -> None:
        self._lease.close()

    def _open(self) -> dict[str, Any]:
        self._is_open = True
        return dict(self._lease.call_now("open", *self._scene))

    def _remember(
        self, key: tuple[object, object], reply: dict[str, Any]
    ) -> tuple[int, dict[str, Any]]:
        replies = self._memory.replies
        if len(replies) >= REMEMBERED:
            replies.clear()
        known = next(self._memory.points), reply | {"text": sys.intern(reply["text"])}
        return replies.setdefault(key, known)
