"""The `alfworld` package's engine behind our interface."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from harness.core.errors import HarnessError
from harness.core.types import Observation
from harness.envs.alfworld.engine import Game
from harness.envs.alfworld.facts import Facts, Relation
from harness.envs.alfworld.session import GameSession
from harness.envs.alfworld.states import Snapshot
from harness.envs.base import Session


class EnginePool:
    """Reuses engines, because each one loads a 34 MB copy of the planner that is never freed."""

    size = 8

    def __init__(self) -> None:
        if find_spec("alfworld") is None:
            raise HarnessError("The official engine needs the extra: pip install '.[alfworld]'")
        self._idle: list[Any] = []

    def open(self, source: Mapping[str, Any], game: Game, hidden: bool) -> Session:
        engine = self._idle.pop() if self._idle else _new_engine()
        with _keeping_argv():
            engine.load(source)
            return UpstreamSession(engine, self._idle, game, hidden)


class UpstreamSession(GameSession):
    def __init__(self, engine: Any, idle: list[Any], game: Game, hidden: bool) -> None:
        self._engine = engine
        self._idle = idle
        self._latest = engine.reset()
        super().__init__(game, self._latest.feedback, hidden)

    async def step(self, action: str) -> Observation:
        valid = action.strip() in self.admissible
        self._latest, _, _ = self._engine.step(action)
        won = not self._hidden and bool(self._latest["won"])
        return Observation(self._latest.feedback, success=won, done=won, valid=valid)

    async def state(self) -> Snapshot:
        rows = defaultdict(list)
        for fact in self._latest["_facts"]:
            rows[fact.name].append(tuple(argument.name for argument in fact.arguments))
        return Snapshot(self._game, Facts({name: Relation(found) for name, found in rows.items()}))

    async def close(self) -> None:
        self._idle.append(self._engine)

    @property
    def admissible(self) -> list[str]:
        return list(self._latest["admissible_commands"])


def _new_engine() -> Any:
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld import EnvInfos
    from textworld.envs import PddlEnv

    return AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True)))


@contextmanager
def _keeping_argv() -> Iterator[None]:
    """The planner's translator overwrites `sys.argv`."""
    argv = sys.argv[:]
    try:
        yield
    finally:
        sys.argv = argv
