"""An episode of ALFWorld, on either engine."""

import re
from abc import abstractmethod

from harness.core.types import Observation
from harness.envs.alfworld.engine import Game
from harness.envs.alfworld.prompts import manual
from harness.envs.alfworld.states import Snapshot
from harness.envs.base import Session

_TASK = "Your task is to:"


class GameSession(Session):
    def __init__(self, game: Game, opening: str, hidden: bool) -> None:
        self._game = game
        self._hidden = hidden
        scene, _, goal = opening.partition(_TASK)
        self.opening, self.goal = (scene.rstrip(), "") if hidden else (opening, goal.strip())
        self.manual = manual(game.rules)

    @property
    @abstractmethod
    def admissible(self) -> list[str]: ...

    def respell(self, example: str) -> str:
        """Older games say `put`, and an example that says `move` would fail them all."""
        if "move" in self._game.rules.by_verb:
            return example
        return re.sub(r"\bmove (\w+ \d+) to (\w+ \d+)", r"put \1 in/on \2", example)

    async def commands(self) -> list[str]:
        return [command for command in self.admissible if command != "help"]


class AlfWorldSession(GameSession):
    def __init__(self, game: Game, hidden: bool) -> None:
        super().__init__(game, game.opening, hidden)
        self._facts = game.start

    async def step(self, action: str) -> Observation:
        before = self._facts
        text, self._facts = self._game.step(before, action)
        won = not self._hidden and self._game.won(self._facts)
        return Observation(text, success=won, done=won, valid=self._facts is not before)

    async def state(self) -> Snapshot:
        return Snapshot(self._game, self._facts)

    @property
    def admissible(self) -> list[str]:
        return self._game.admissible(self._facts)
