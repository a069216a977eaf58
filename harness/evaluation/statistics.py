"""Estimates from score grids, in percentage points."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from scipy.special import expit, logit

from harness.evaluation.scores import BASE, Scores, require_comparable
from harness.evaluation.uncertainty import ENOUGH_SEEDS, Uncertainty, by_unit, uncertainty

TAIL = 0.025
FEW_SEEDS = (
    "With one or two training seeds, an interval is over tasks and speaks only for evaluation "
    "noise."
)


class Rate(NamedTuple):
    mean: float
    deviation: float | None
    """The standard deviation over sample passes; None with a single pass."""
    ci_low: float
    ci_high: float

    def __str__(self) -> str:
        spread = "" if self.deviation is None else f" ± {self.deviation:.1f}"
        return f"{self.mean:.1f}{spread}"


class Difference(NamedTuple):
    difference: float
    ci_low: float
    ci_high: float
    covers_seeds: bool
    """Whether the interval allows for other training seeds, or there was no training."""

    @property
    def direction(self) -> Literal["higher", "lower", "undecided"]:
        return "higher" if self.ci_low > 0 else "lower" if self.ci_high < 0 else "undecided"

    def __str__(self) -> str:
        return "{:+.1f} points (95% interval {:+.1f} to {:+.1f})".format(*self)


def rate(scores: Scores) -> Rate:
    """A pass is one sample of every task, by one seed."""
    passes = scores.success.mean(axis=1).ravel()
    mean, deviation = float(passes.mean()), passes.std(ddof=1) if len(passes) > 1 else None
    table = by_unit(scores.success, _units(scores))
    error = uncertainty(table.mean(axis=0), [] if scores.method == BASE else [table])
    low, high = mean - error.margin(TAIL, mean), mean + error.margin(TAIL, 1 - mean)
    if not error.uniform:  # on the logit scale, which holds its coverage near 0 and 100%
        reach = error.margin(TAIL) / (mean * (1 - mean))
        low, high = (float(expit(logit(mean) + side * reach)) for side in (-1, 1))
    spread = None if deviation is None else 100 * float(deviation)
    return Rate(100 * mean, spread, 100 * max(low, 0), 100 * min(high, 1))


def difference(baseline: Scores, candidate: Scores, family: int = 1) -> Difference:
    """Candidate minus baseline. `family` such intervals hold together (Bonferroni)."""
    mean, error = paired_change(baseline, candidate)
    low = max(mean - error.margin(TAIL / family, 1 + mean), -1)
    high = min(mean + error.margin(TAIL / family, 1 - mean), 1)
    covers_seeds = error.seeds is not None or baseline.method == candidate.method == BASE
    return Difference(100 * mean, 100 * low, 100 * high, covers_seeds)


def paired_change(baseline: Scores, candidate: Scores) -> tuple[float, Uncertainty]:
    """As a share, not in points. Tasks are paired; seeds are not."""
    units = paired_units(baseline, candidate)
    sides = [(side, by_unit(side.success, units)) for side in (baseline, candidate)]
    before, after = (table.mean(axis=0) for _, table in sides)
    trained = [table for side, table in sides if side.method != BASE]
    mean = float(candidate.success.mean() - baseline.success.mean())
    return mean, uncertainty(after - before, trained)


def paired_units(baseline: Scores, candidate: Scores) -> list[str]:
    require_comparable(baseline, candidate)
    return _units(candidate if candidate.has_scenarios else baseline)


def has_few_seeds(scores: Scores) -> bool:
    return scores.method != BASE and len(scores.seeds) < ENOUGH_SEEDS


def seed_rates(scores: Scores) -> list[float]:
    return [100 * float(seed.mean()) for seed in scores.success]


def two_seeds(methods: Iterable[Scores]) -> str:
    """Shows the seeds that are too few for an interval."""
    shown = {
        scores.method: "{:.1f} and {:.1f}".format(*seed_rates(scores))
        for scores in methods
        if has_few_seeds(scores) and len(scores.seeds) > 1
    }
    return " ".join(f"The seeds of {name} scored {rates}." for name, rates in shown.items())


def _units(scores: Scores) -> list[str]:
    by_scenario = scores.has_scenarios
    return [task.scenario if by_scenario else task.id for task in scores.tasks]
