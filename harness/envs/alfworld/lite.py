"""`alfworld_lite`: games that we generate, played by the same engine."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from random import Random
from typing import Any

from pydantic import Field

from harness.core.errors import HarnessError
from harness.core.types import Task
from harness.envs.alfworld import official
from harness.envs.alfworld.catalogue import FLOOR_PLANS
from harness.envs.alfworld.environment import AlfWorld, AlfWorldSettings
from harness.envs.alfworld.generator import Generator
from harness.envs.alfworld.goals import TASK_TYPES, Goal, floor_plan
from harness.envs.base import Splits

SPLITS = Splits("train", "validation", "test")
EVALUATION_GAMES = 120
_VALIDATION_STRIDE = 7


class LiteSettings(AlfWorldSettings):
    train_games: int = Field(3000, ge=1, le=1_000_000, description="Training games to generate.")


@cache
def rooms(split: str) -> tuple[int, ...]:
    """Test rooms are those that official training never uses; validation takes some of the rest."""
    seen = sorted({floor_plan(task.id) for task in official.pinned_tasks(official.SPLITS.train)})
    validation = seen[3::_VALIDATION_STRIDE]
    if split == SPLITS.validation:
        return tuple(validation)
    if split == SPLITS.train:
        return tuple(plan for plan in seen if plan not in validation)
    return tuple(plan for plan in FLOOR_PLANS if plan not in seen)


class AlfWorldLite(AlfWorld):
    """ALFWorld's engine on generated games."""

    settings_type = LiteSettings
    splits = SPLITS

    def __init__(self, settings: LiteSettings | None = None) -> None:
        super().__init__(settings)
        self._listed: dict[str, list[Task]] = {}

    def task(self, task_id: str) -> Task:
        """Needs no listing, since the id ends in the task's number."""
        split, number = task_id.partition("/")[0], task_id.rpartition("_")[2]
        if split in SPLITS and number.isdecimal() and int(number) < self._size(split):
            task = self._draw(split, int(number))
            if task.id == task_id:
                return task
        example = self._draw(SPLITS.validation, 0).id
        raise HarnessError(f"There is no task {task_id!r}. An id looks like {example}.")

    def source(self, task: Task) -> Mapping[str, Any]:
        return self._generator.game(floor_plan(task.id), Goal.of_task(task.id), Random(task.id))

    def _tasks(self, split: str) -> Sequence[Task]:
        if split not in self._listed:
            self._listed[split] = [self._draw(split, n) for n in range(self._size(split))]
        return self._listed[split]

    def _size(self, split: str) -> int:
        return int(self.settings.train_games) if split == SPLITS.train else EVALUATION_GAMES

    def _draw(self, split: str, number: int) -> Task:
        rng = Random(f"{split}/{number}")
        task_type = TASK_TYPES[number % len(TASK_TYPES)]
        while not (goals := self._generator.goals(plan := rng.choice(rooms(split)), task_type)):
            pass  # every split has rooms for every type
        item, target = rng.choice(goals)
        return Task(
            f"{split}/{task_type}-{item}-None-{target}-{plan}/trial_{number}", split, task_type
        )

    @cached_property
    def _generator(self) -> Generator:
        return Generator()
