"""The method interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, ClassVar, Protocol

from harness.core.plugins import load_plugin
from harness.core.settings import Settings
from harness.core.types import Brief, Episode, Group, Task
from harness.envs.base import Prompts, StateModel

SOLVER = "solver"
"""The adapter that is evaluated, and saved as the final policy."""


class Context(Protocol):
    """All that a method can reach. It offers training tasks only."""

    step: int
    """From 0."""
    steps: int
    rng: Random
    """Seeded for this step, so a resumed run draws the same."""
    state: dict[str, Any]
    """Kept from step to step and saved in checkpoints; it must be JSON-serialisable."""
    prompts: Prompts

    @property
    def states(self) -> StateModel: ...

    def draw_tasks(self, count: int) -> list[Task]: ...

    def reference_actions(self, task: Task) -> tuple[str, ...]: ...

    async def sample(
        self, adapter: str, briefs: Sequence[Brief], count: int
    ) -> list[list[Episode]]:
        """`count` episodes for each brief, all charged to the method's cost."""

    def update(self, adapter: str, groups: Sequence[Group]) -> None:
        """One GRPO step. An adapter starts as the base model."""

    def log(self, metrics: Mapping[str, float]) -> None:
        """Add to this step's metrics. Names that share a `prefix/` share a plot."""

    def record(self, kind: str, record: Mapping[str, object]) -> None:
        """Store JSON beside this step's episodes."""


class Method(ABC):
    """Owns its schedule and its rollouts. Whatever it must remember goes in `context.state`."""

    settings_type: ClassVar[type[Settings]] = Settings
    trains: ClassVar[bool] = True

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @abstractmethod
    async def step(self, context: Context) -> None:
        """Sample, and make one update."""


def method_type(name: str) -> type[Method]:
    return load_plugin("method", name, Method)
