"""How large a drop chance explains. Lowering a candidate's score never takes it back inside.

Nothing here rests on how the candidate's seeds differ, or a collapse in some of them would widen
the margin. If nothing has changed, they vary as the baseline's do.
"""

from collections import Counter
from math import inf, sqrt
from typing import NamedTuple

from scipy.special import ndtri

from harness.evaluation.scores import BASE, Scores
from harness.evaluation.statistics import paired_units
from harness.evaluation.uncertainty import Variance, by_unit, seed_variance

UNKNOWN_SPREAD = 0.12
"""The standard deviation of seeds, where the candidate has several and the baseline shows none."""
SEED_TAIL = 0.8
"""Of the limit on false alarms. Seeds' scores are bounded, so Student's test alone passes it."""
MOST_SEEDS = 30


class Chance(NamedTuple):
    """Variances of the measured change, as a share, where nothing has changed."""

    over_units: float
    heaviest: float
    """The most that one unit can move the mean."""
    seed_variance: float | None
    """None where the verdict speaks only for evaluation noise."""
    seeds: tuple[int, int]
    half_episode: float
    """Scores move in whole episodes, so this keeps false alarms below the limit, not around it."""

    @classmethod
    def of(cls, baseline: Scores, candidate: Scores) -> "Chance":
        units = paired_units(baseline, candidate)
        before = by_unit(baseline.success, units)
        changes = candidate.success.mean(axis=(0, 2)) - baseline.success.mean(axis=(0, 2))
        sums = dict.fromkeys(units, 0.0)
        for unit, change in zip(units, changes.tolist(), strict=True):
            sums[unit] += change / len(units)
        seeds, spread = (len(baseline.seeds), len(candidate.seeds)), None
        if baseline.method != BASE and max(seeds) > 1:
            noisier = max(1, baseline.success.shape[2] / candidate.success.shape[2])
            spread = noisier * seed_variance(before) if seeds[0] > 1 else UNKNOWN_SPREAD**2
        heaviest = max(Counter(units).values()) / len(units)
        half = 0.5 / min(baseline.success.size, candidate.success.size)
        return cls(sum(part**2 for part in sums.values()), heaviest, spread, seeds, half)

    def margin(self, tail: float) -> float:
        return max(self.unit_margin(tail), self.seed_margin(tail))

    def unit_margin(self, tail: float) -> float:
        """Of a paired score test. Above its floor, it grows no faster than any unit's drop."""
        reach = float(ndtri(1 - tail))
        return reach * max(sqrt(self.over_units), reach * self.heaviest) + self.half_episode

    def seed_margin(self, tail: float) -> float:
        """Student's, for the mean of new seeds."""
        before, after = self.seeds
        size = (self.seed_variance or 0) * (1 / before + 1 / after)
        return Variance(size, before - 1 or inf).margin(SEED_TAIL * tail) + self.half_episode

    def seeds_to_show(self, drop: float, tail: float) -> int | None:
        """How many the baseline would need for an alarm, if they varied as these do."""
        counts = range(self.seeds[0] + 1, MOST_SEEDS + 1)
        more = ((n, self._replace(seeds=(n, self.seeds[1]))) for n in counts)
        return next((n for n, chance in more if chance.margin(tail) < drop), None)
