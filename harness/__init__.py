"""The Python API, and the names that a method or an environment is written with."""

from harness.core.errors import HarnessError
from harness.core.settings import Settings
from harness.core.types import (
    Answer,
    Brief,
    Call,
    Checkpoint,
    Effect,
    Episode,
    Group,
    Observation,
    State,
    StopReason,
    Task,
    Tool,
    Turn,
)
from harness.envs.base import (
    FINISH,
    SUB_FINISH,
    Environment,
    Finding,
    Prompts,
    Session,
    Splits,
    StateModel,
)
from harness.experiment.api import collect, compare, evaluate, leaderboard, report, run, sweep
from harness.experiment.method import SOLVER, Chain, Context, Method, Variant

__all__ = [
    "FINISH",
    "SOLVER",
    "SUB_FINISH",
    "Answer",
    "Brief",
    "Call",
    "Chain",
    "Checkpoint",
    "Context",
    "Effect",
    "Environment",
    "Episode",
    "Finding",
    "Group",
    "HarnessError",
    "Method",
    "Observation",
    "Prompts",
    "Session",
    "Settings",
    "Splits",
    "State",
    "StateModel",
    "StopReason",
    "Task",
    "Tool",
    "Turn",
    "Variant",
    "collect",
    "compare",
    "evaluate",
    "leaderboard",
    "report",
    "run",
    "sweep",
]
