"""The state of a hidden scene."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from harness.core.types import Answer, Checkpoint, Effect


class ApiCall(NamedTuple):
    """One that succeeded."""

    api: str
    arguments: tuple[str, ...]
    wrote: bool

    @property
    def app(self) -> str:
        return self.api.partition(".")[0]


@dataclass(frozen=True)
class Snapshot:
    changes: Mapping[str, Checkpoint] = field(default_factory=dict)
    """Since the task's start, by app."""
    calls: tuple[ApiCall, ...] = ()
    answer: Answer | None = None

    def after(self, turn: Mapping[str, Any]) -> Self:
        """From what `inside.journal` reports."""
        changes = self.changes
        if "changes" in turn:
            changes = {
                app: tuple(Effect(subject, tuple(facts)) for subject, facts in rows)
                for app, rows in turn["changes"].items()
            }
        calls = [ApiCall(api, tuple(arguments), wrote) for api, arguments, wrote in turn["calls"]]
        answer = Answer(tuple(turn["answer"][0]), turn["answer"][1]) if turn["answer"] else None
        return type(self)(changes, (*self.calls, *calls), answer)
