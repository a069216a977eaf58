"""The regression gate: has any method dropped by more than chance explains?"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from harness.core.errors import HarnessError, unknown
from harness.evaluation.alarm import Chance
from harness.evaluation.results import Entry, read_results
from harness.evaluation.scores import Scores
from harness.evaluation.settings import Differences, other_differences
from harness.evaluation.statistics import Difference, difference

POWER = 0.9
MOVED_TASKS = 10
NEVER_PASSES = 20
"""Points of measured drop."""


type Verdict = Literal["pass", "inconclusive", "regression"]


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
    needs: str
    """What would settle a drop that neither raises the alarm nor passes."""

    @property
    def regression(self) -> bool:
        return self.change.difference < -self.alarm_drop

    @property
    def verdict(self) -> Verdict:
        return "regression" if self.regression else "inconclusive" if self.needs else "pass"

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
    def changed_settings(self) -> Differences:
        return other_differences(self.baseline.runs, self.candidate.runs)


@dataclass(frozen=True)
class Comparison:
    """With several methods, its own figures are those of the one that fared worst."""

    checks: Sequence[Check]
    false_alarms: float

    @property
    def worst(self) -> Check:
        return min(
            self.checks,
            key=lambda c: (not c.regression, not c.needs, c.change.difference / c.alarm_drop),
        )

    @property
    def verdict(self) -> Verdict:
        return self.worst.verdict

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
        if self.verdict == "inconclusive":
            return f"{self.worst.change}: inconclusive. {self.worst.needs}"
        return f"{self.worst.change}: {'a' if self.regression else 'no'} regression"


def compare(
    baseline: Path,
    candidate: Path,
    methods: Collection[str],
    envs: Collection[str],
    false_alarms: float,
) -> Comparison:
    """`false_alarms` is the chance of any alarm when no method has changed."""
    if not 0 < false_alarms < 0.5:
        raise HarnessError(f"The share of false alarms is {false_alarms}, not between 0 and 0.5.")
    pairs = _pairs(*(_entries(side, methods, envs) for side in (baseline, candidate)))
    return Comparison([check(*pair, false_alarms / len(pairs)) for pair in pairs], false_alarms)


def check(baseline: Entry, candidate: Entry, tail: float) -> Check:
    """One-sided, since only a drop is an alarm."""
    before, after = baseline.scores, candidate.scores
    chance, change = Chance.of(before, after), difference(before, after)
    alarm = chance.margin(tail)
    detectable = alarm + chance.margin(1 - POWER) - chance.half_episode
    needs = _needs(chance, -change.difference / 100, tail)
    return Check(baseline, candidate, change, 100 * alarm, 100 * detectable, needs)


def _needs(chance: Chance, drop: float, tail: float) -> str:
    if drop > chance.margin(tail):
        return ""
    beyond_noise = drop > chance.unit_margin(tail)
    if beyond_noise and chance.seeds[0] == 1:
        return "The baseline has one seed, so nothing shows how seeds differ. Give it 3 or more."
    if round(100 * drop, 6) <= NEVER_PASSES:
        return ""
    if not beyond_noise:
        return "So few tasks cannot show even this drop. Evaluate both sides on more."
    if seeds := chance.seeds_to_show(drop, tail):
        return (
            f"The baseline needs about {seeds} seeds to show this drop; it has {chance.seeds[0]}."
        )
    return "The baseline's seeds differ too much to show this drop. Give both sides more seeds."


def _entries(source: Path, methods: Collection[str], envs: Collection[str]) -> list[Entry]:
    results = read_results([source], with_base=False)
    for path in results.unfinished:
        raise HarnessError(f"{path} has not finished. Repeat its command to resume it.")
    entries = [entry for board in results.boards for entry in board.entries.values()]
    for field, wanted in (("env", envs), ("method", methods)):
        names = {getattr(entry.scores, field) for entry in entries}
        for name in sorted(set(wanted) - names):
            raise unknown(f"{field} in {source}:", name, names)
        entries = [e for e in entries if not wanted or getattr(e.scores, field) in wanted]
    return entries


def _pairs(baselines: Sequence[Entry], candidates: Sequence[Entry]) -> list[tuple[Entry, Entry]]:
    if len(baselines) == len(candidates) == 1:
        return [(baselines[0], candidates[0])]
    for entry in baselines:  # or a method that has gone missing would pass
        _alike(entry.scores, candidates, "candidate")
    return [(_baseline_of(entry.scores, baselines), entry) for entry in candidates]


def _alike(scores: Scores, others: Sequence[Entry], side: str) -> list[Entry]:
    if found := [other for other in others if _name(other.scores) == _name(scores)]:
        return found
    held = ", ".join(sorted({_name(other.scores) for other in others})[:8])
    raise HarnessError(
        f"The {side} lacks {_name(scores)}. It has {held}; --method and --env compare only some."
    )


def _baseline_of(scores: Scores, baselines: Sequence[Entry]) -> Entry:
    """Of the same method and split; of the same model and protocol too, if that leaves a choice."""
    found = _alike(scores, baselines, "baseline")
    if len(found) > 1:
        own = scores.model, scores.protocol
        found = [other for other in found if (other.scores.model, other.scores.protocol) == own]
    if len(found) != 1:
        raise HarnessError(
            f"The baseline has {_name(scores)} under several models or protocols. Give one."
        )
    return found[0]


def _name(scores: Scores) -> str:
    return f"{scores.method} on {scores.env} {scores.split}"
