"""`appworld_lite`."""

from functools import cached_property
from pathlib import Path
from random import Random

from pydantic import Field

from harness.core.seeds import digest
from harness.core.types import Task
from harness.envs.appworld import runtime
from harness.envs.appworld.environment import AppWorld, AppWorldSettings
from harness.envs.appworld.lite import scenarios
from harness.envs.appworld.lite.generator import blueprint
from harness.envs.appworld.lite.population import Person
from harness.envs.appworld.lite.scripts import write_script
from harness.envs.base import Script, Splits
from harness.envs.recall import Memory, Recall
from harness.envs.workers import Lease


class LiteSettings(AppWorldSettings):
    remember: bool = Field(False, description="Never run the same actions twice.")


class AppWorldLite(AppWorld):
    """AppWorld's engine and evaluator on generated tasks."""

    settings_type = LiteSettings
    splits = Splits("train", "dev", "test")

    def __init__(self, settings: LiteSettings | None = None) -> None:
        super().__init__(settings)
        self._memory = Memory()

    def location(self) -> Path:
        return runtime.home() / f"lite-{digest(blueprint())[:8]}"

    def make_data(self, root: Path) -> None:
        blueprint().build(root)

    def script(self, task: Task, rng: Random, progress: float) -> Script:
        """In a scene of its own choice, so that few tasks need to stay loaded."""
        return write_script(self._scenes, rng, progress)

    def _lease(self) -> Lease:
        return Recall(self.pool, self._memory) if self.settings.remember else self.pool.lease()

    @cached_property
    def _scenes(self) -> dict[Person, Task]:
        """A training task for each supervisor: with the task hidden, that is all they differ in."""
        tasks = {task.id: task for task in self.tasks(self.splits.train)}
        posed = (p for s in scenarios.scenarios()[self.splits.train] for p in scenarios.problems(s))
        return {problem.supervisor: tasks[task_id] for task_id, problem in posed}
