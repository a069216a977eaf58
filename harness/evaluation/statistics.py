"""Estimates from score grids, in percentage points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from harness.core.errors import HarnessError
from harness.evaluation.scores import Scores


class Rate(NamedTuple):
    mean: float
    deviation: float | None
    """The standard deviation over sample passes; None with a single pass."""

    def __str__(self) -> str:
        spread = "" if self.deviation is None else f" ± {self.deviation:.1f}"
        return f"{self.mean:.1f}{spread}"


class Difference(NamedTuple):
    difference: float
    ci_low: float
    ci_high: float

    @property
    def regression(self) -> bool:
        return self.ci_high < 0

    def __str__(self) -> str:
        return "{:+.1f} points (95% interval {:+.1f} to {:+.1f})".format(*self)


def success_rate(success: NDArray[np.float64]) -> Rate:
    """A pass is one sample of every task. `success` is [seeds, tasks, samples]."""
    passes = 100 * success.mean(axis=(0, 1))
    return Rate(float(passes.mean()), float(passes.std(ddof=1)) if len(passes) > 1 else None)


def scenario_rate(scores: Scores) -> Rate | None:
    """The share of scenarios whose tasks all succeed within one pass: AppWorld's SGC."""
    if not scores.scenarios:
        return None
    names = np.array(scores.scenarios)
    whole = [scores.success[:, names == name].min(axis=1) for name in np.unique(names)]
    return success_rate(np.stack(whole, axis=1))


def score_shares(scores: Scores) -> NDArray[np.float64] | None:
    """Partial scores from 0 to 1, to be averaged like successes. A negative score counts as 0."""
    return None if scores.score is None else scores.score.clip(min=0) / 100


def rates_by_kind(kinds: Sequence[str], shares: NDArray[np.float64]) -> dict[str, Rate]:
    names = np.array(kinds)
    return {kind: success_rate(shares[:, names == kind]) for kind in sorted(set(kinds))}


def paired_difference(baseline: Scores, candidate: Scores) -> Difference:
    """Student's interval with the task as the unit; it does not cover other training seeds."""
    _require_comparable(baseline, candidate)
    gains = 100 * (candidate.success.mean(axis=(0, 2)) - baseline.success.mean(axis=(0, 2)))
    mean, count = float(gains.mean()), len(gains)
    if np.ptp(gains) > 1e-9:
        margin = float(stdtrit(count - 1, 0.975) * gains.std(ddof=1) / count**0.5)
        return Difference(mean, max(mean - margin, -100.0), min(mean + margin, 100.0))
    # Equal gains do not prove certainty: this share of tasks could differ and have been missed.
    unseen = 1 - 0.025 ** (1 / count)
    return Difference(mean, mean - unseen * (100 + mean), mean + unseen * (100 - mean))


def _require_comparable(baseline: Scores, candidate: Scores) -> None:
    for field in ("env", "split", "protocol"):
        first, second = getattr(baseline, field), getattr(candidate, field)
        if first and second and first != second:
            raise HarnessError(f"Not comparable: the {field} is {first!r} against {second!r}.")
    if unshared := sorted(set(baseline.tasks) ^ set(candidate.tasks)):
        raise HarnessError(
            f"Not comparable: {len(unshared)} tasks are on one side only, such as {unshared[0]}."
        )
