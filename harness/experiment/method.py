"""The method interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, ClassVar, Literal, Protocol

from pydantic import Field

from harness.core.plugins import load_plugin
from harness.core.settings import Settings
from harness.core.types import Brief, Episode, Group, Task
from harness.envs.base import Prompts, StateModel

SOLVER = "solver"
"""The adapter that is evaluated, saved as the final policy, and passed to the next stage."""

type Need = Literal["states", "actions", "demonstrations"]


class RolloutSettings(Settings):
    """The `[rollout]` table. A method whose settings have these names gets the shared values."""

    tasks_per_step: int = Field(16, ge=1, le=4096, description="Groups in a step.")
    group_size: int = Field(8, ge=2, le=1024, description="Rollouts of each task.")
    max_turns: int | None = Field(None, ge=1, description="In training. Unset: as in evaluation.")


class Context(Protocol):
    """All that a method can reach. It offers training tasks only."""

    step: int
    """From 0, within this stage."""
    progress: float
    """The share of this stage's budget that earlier steps spent."""
    rng: Random
    """Seeded for this step, so a resumed run draws the same."""
    state: dict[str, Any]
    """Kept from step to step and saved in checkpoints; it must be JSON-serialisable."""
    prompts: Prompts

    @property
    def states(self) -> StateModel: ...

    def phase(self, shares: Sequence[float]) -> int:
        """Which phase this step is in, if the stage's budget is divided in these proportions."""

    def draw_tasks(self, count: int, *, with_actions: bool = False) -> list[Task]: ...

    def reference_actions(self, task: Task) -> tuple[str, ...]:
        """Actions that win the task; none if the user's data leaves it out."""

    def plan(self, actions: Sequence[str]) -> tuple[str, ...]:
        """A solution as it may be shown in `Brief.plan`: without a question's final answer."""

    async def draw_demonstrations(self, count: int) -> list[Episode]:
        """Their replies' tokens are charged to the method's cost."""

    async def sample(
        self, adapter: str, briefs: Sequence[Brief], count: int
    ) -> list[list[Episode]]:
        """`count` episodes for each brief, all charged to the method's cost."""

    def update(
        self, adapter: str, groups: Sequence[Group], *, dual_clip: float | None = None
    ) -> None:
        """One GRPO step. An adapter starts as the policy that the stage started from."""

    def imitate(self, adapter: str, episodes: Sequence[Episode]) -> None:
        """One step of cross-entropy on the episodes' replies."""

    def log(self, metrics: Mapping[str, float]) -> None:
        """Add to this step's metrics. Names that share a `prefix/` share a plot."""

    def diagnose(self, subject: str, symptom: str | None) -> None:
        """What is amiss in this step, if anything. One that lasts three steps is a warning."""

    def record(self, kind: str, record: Mapping[str, object]) -> None:
        """Store JSON beside this step's episodes."""


class Variant:
    """A named preset of a method's settings, run as `method:variant`."""

    def __init__(self, summary: str, /, **settings: object) -> None:
        self.summary = summary
        self.settings = settings


class Method(ABC):
    """Owns its schedule and its rollouts. Whatever it must remember goes in `context.state`."""

    settings_type: ClassVar[type[Settings]] = Settings
    variants: ClassVar[Mapping[str, Variant]] = {}
    needs: ClassVar[tuple[Need, ...]] = ()
    """Checked before a run starts, rather than when its stage does."""
    share: ClassVar[float] = 1.0
    """Of a chain's budget, in proportion to the other stages' shares."""
    rollout_names: ClassVar[Mapping[str, str]] = {}
    """What its settings call those of `[rollout]`, where that is another name."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @abstractmethod
    async def step(self, context: Context) -> None:
        """Sample, and make one update."""


class Chain:
    """A name for methods that run one after another."""

    stages: ClassVar[tuple[str, ...]] = ()


def method_type(name: str) -> type[Method] | type[Chain]:
    return load_plugin("method", name, Method, Chain)
