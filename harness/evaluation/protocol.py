"""Which episodes an evaluation consists of."""

from collections.abc import Sequence

from pydantic import Field, field_validator

from harness.core.seeds import derive_seed, digest
from harness.core.settings import Settings
from harness.core.types import Brief, Task


class EvalSettings(Settings):
    split: str | None = Field(None, description="Unset: the environment's test split.")
    samples: int = Field(4, ge=1, le=1024, description="Episodes for each task.")
    tasks: int | None = Field(None, ge=1, description="Evaluate a fixed subset of this size.")
    temperature: float = Field(1.0, ge=0, description="0 is greedy. Training always uses 1.")
    top_p: float = Field(1.0, gt=0, le=1, description="Never applied in training.")
    top_k: int = Field(0, ge=0, description="Likewise. 0 keeps every token.")
    curve_points: int = Field(
        5,
        ge=0,
        le=1000,
        description="How often a stage scores the validation split, with one sample a task.",
    )
    curve_tasks: int = Field(200, ge=1, description="The most validation tasks to score for that.")

    @field_validator("temperature")
    @classmethod
    def _be_greedy_or_not(cls, temperature: float) -> float:
        if 0 < temperature < 0.01:
            raise ValueError("it must be 0, or at least 0.01")
        return temperature


def subset(tasks: Sequence[Task], size: int | None) -> list[Task]:
    """The same tasks for every method and seed, spread over the split.

    A scenario is never parted, since it would then be easier to pass whole.
    """
    chosen = set(sorted(tasks, key=lambda task: digest(task.scenario or task.id))[:size])
    scenarios = {task.scenario for task in chosen} - {""}
    return [task for task in tasks if task in chosen or task.scenario in scenarios]


def grid(tasks: Sequence[Task], samples: int, seed: int) -> tuple[list[Brief], list[int]]:
    """Briefs and seeds, task by task. A bare brief has no plan, and policies share the seeds."""
    cells = [(task, sample) for task in tasks for sample in range(samples)]
    seeds = [derive_seed(seed, "evaluation", task.id, sample) for task, sample in cells]
    return [Brief(task) for task, _ in cells], seeds
