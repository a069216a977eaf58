"""What `alfworld` and `alfworld_lite` share: everything but where their games come from."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from random import Random
from typing import Any, ClassVar, Literal

from pydantic import Field

from harness.core.settings import Settings
from harness.core.types import Task
from harness.envs.alfworld.engine import Game
from harness.envs.alfworld.facts import GameError
from harness.envs.alfworld.goals import Goal
from harness.envs.alfworld.narration import narrate
from harness.envs.alfworld.player import Player, Priors, count_priors
from harness.envs.alfworld.prompts import ACT, PROMPTS
from harness.envs.alfworld.scripts import write_script
from harness.envs.alfworld.session import AlfWorldSession
from harness.envs.alfworld.states import AlfWorldStates
from harness.envs.alfworld.upstream_engine import EnginePool
from harness.envs.base import Environment, Script, Session

PRIOR_GAMES = 300


class AlfWorldSettings(Settings):
    engine: Literal["own", "official"] = Field(
        "own", description="`official` plays on the `alfworld` package (extra `alfworld`)."
    )


class AlfWorld(Environment):
    settings_type: ClassVar[type[AlfWorldSettings]] = AlfWorldSettings
    prompts = PROMPTS
    action = ACT
    max_turns = 50
    idle = "look"
    lists_commands = True
    states = AlfWorldStates()

    def __init__(self, settings: AlfWorldSettings | None = None) -> None:
        super().__init__(settings)
        self.game = lru_cache(maxsize=256)(self._load)
        self._pool = EnginePool() if self.settings.engine == "official" else None
        self.max_sessions = self._pool.size if self._pool else None

    @abstractmethod
    def source(self, task: Task) -> Mapping[str, Any]:
        """The content of the task's `game.tw-pddl`."""

    async def open(self, task: Task, *, hidden: bool = False) -> Session:
        if self._pool:
            return self._pool.open(self.source(task), self.game(task), hidden)
        return AlfWorldSession(self.game(task), hidden)

    def narrate(self, task: Task, actions: Sequence[str]) -> Sequence[str]:
        return list(narrate(Goal.of_task(task.id), actions))

    def script(self, task: Task, rng: Random, progress: float) -> Script:
        return write_script(task, self.game(task), self._priors, rng, progress)

    def _reference_actions(self, task: Task) -> tuple[str, ...]:
        return self._demonstrate(task, self._priors)

    def _reference_length(self, task: Task) -> int:
        """Without priors, so that it neither needs the training games nor varies with them."""
        return len(self._demonstrate(task, Counter()))

    def _demonstrate(self, task: Task, priors: Priors) -> tuple[str, ...]:
        return Player(self.game(task), priors, Random(task.id)).demonstrate(Goal.of_task(task.id))

    def _load(self, task: Task) -> Game:
        try:
            return Game(self.source(task))
        except GameError as error:
            raise GameError(f"{task.id}: {error}") from error

    @cached_property
    def _priors(self) -> Priors:
        tasks = self.tasks(self.splits.train)
        return count_priors(map(self._load, tasks[:: max(1, len(tasks) // PRIOR_GAMES)]))
