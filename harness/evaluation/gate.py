"""The regression gate: has any method dropped by more than chance explains?"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import HarnessError, unknown
from harness.evaluation.results import Entry, differing_settings, read_results
from harness.evaluation.scores import Scores
from harness.evaluation.statistics import Difference, difference, paired_change

POWER = 0.9
MOVED_TASKS = 10


class Moved(NamedTuple):
    task_id: str
    baseline: float
    candidate: float


class Check(NamedTuple):
    baseline: Entry
    candidate: Entry
    change: Difference
    alarm_drop: float
    """A measured drop beyond this is a regression."""
    detectable_drop: float
    """The least true drop that raises the alarm with chance `POWER`."""

    @property
    def regression(self) -> bool:
        return self.change.difference < -self.alarm_drop

    @property
    def moved(self) -> list[Moved]:
        """The tasks that moved most, either way."""
        sides = (self.baseline.scores, self.candidate.scores)
        before, after = ((100 * side.success.mean(axis=(0, 2))).tolist() for side in sides)
        tasks = map(Moved, (task.id for task in sides[0].tasks), before, after)
        changes = {task: round(task.candidate - task.baseline, 6) for task in tasks}
        ranked = sorted(changes, key=lambda task: (-abs(changes[task]), changes[task]))
        return [task for task in ranked[:MOVED_TASKS] if changes[task]]

    @property
    def changed_settings(self) -> dict[str, tuple[object, object]]:
        sides = [*self.baseline.runs[:1], *self.candidate.runs[:1]]
        if self.baseline.scores.method != self.candidate.scores.method:
            return {}
        keys = differing_settings(sides)
        return {key: (sides[0].recipe[key], sides[1].recipe[key]) for key in keys}


@dataclass(frozen=True)
class Comparison:
    """With several methods, its own figures are those of the one that fared worst."""

    checks: Sequence[Check]
    false_alarms: float

    @property
    def worst(self) -> Check:
        return min(self.checks, key=lambda check: check.change.difference / check.alarm_drop)

    @property
    def regression(self) -> bool:
        return self.worst.regression

    @property
    def difference(self) -> float:
        return self.worst.change.difference

    @property
    def ci_low(self) -> float:
        return self.worst.change.ci_low

    @property
    def ci_high(self) -> float:
        return self.worst.change.ci_high

    def __repr__(self) -> str:
        return f"{self.worst.change}: {'a' if self.regression else 'no'} regression"


def compare(
    baseline: Path, candidate: Path, methods: Collection[str], false_alarms: float
) -> Comparison:
    """`false_alarms` is the chance of any alarm when no method has changed."""
    if not 0 < false_alarms < 0.5:
        raise HarnessError(f"The share of false alarms is {false_alarms}, not between 0 and 0.5.")
    pairs = _pairs(_entries(baseline, methods), _entries(candidate, methods))
    return Comparison([check(*pair, false_alarms / len(pairs)) for pair in pairs], false_alarms)


def check(baseline: Entry, candidate: Entry, tail: float) -> Check:
    """One-sided, since only a drop is an alarm."""
    before, after = baseline.scores, candidate.scores
    _, error = paired_change(before, after)
    # Scores move in whole episodes: half of one keeps false alarms below the limit, not around it.
    alarm = error.margin(tail) + 0.5 / min(before.success.size, after.success.size)
    detectable = alarm + error.margin(1 - POWER)
    return Check(baseline, candidate, difference(before, after), 100 * alarm, 100 * detectable)


def _entries(source: Path, methods: Collection[str]) -> list[Entry]:
    results = read_results([source], with_base=False)
    for path in results.unfinished:
        raise HarnessError(f"{path} has not finished. Repeat its command to resume it.")
    entries = [entry for board in results.boards for entry in board.entries.values()]
    names = {entry.scores.method for entry in entries}
    for method in sorted(set(methods) - names):
        raise unknown(f"method in {source}:", method, names)
    return [entry for entry in entries if not methods or entry.scores.method in methods]


def _pairs(baselines: Sequence[Entry], candidates: Sequence[Entry]) -> list[tuple[Entry, Entry]]:
    if len(baselines) == len(candidates) == 1:
        return [(baselines[0], candidates[0])]
    if len(candidates) > 1:  # or a method that has gone missing would pass
        for entry in baselines:
            _counterpart(entry.scores, candidates, "candidate")
    return [(_counterpart(entry.scores, baselines, "baseline"), entry) for entry in candidates]


def _counterpart(scores: Scores, others: Sequence[Entry], side: str) -> Entry:
    """Of the same method and split; of the same model and protocol too, if that leaves a choice."""
    name = _name(scores)
    found = [other for other in others if _name(other.scores) == name]
    if not found:
        held = ", ".join(sorted({_name(other.scores) for other in others})[:8])
        raise HarnessError(
            f"The {side} lacks {name}. It has {held}; --method compares only some methods."
        )
    if len(found) > 1:
        own = scores.model, scores.protocol
        found = [other for other in found if (other.scores.model, other.scores.protocol) == own]
    if len(found) != 1:
        raise HarnessError(f"The {side} has {name} under several models or protocols. Give one.")
    return found[0]


def _name(scores: Scores) -> str:
    return f"{scores.method} on {scores.env} {scores.split}"
