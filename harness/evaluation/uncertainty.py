"""How far a mean over tasks and seeds may lie from the truth. Arrays in, margins out.

Units (tasks or scenarios) and training seeds are crossed random effects. Each source of error gets
Student's margin at its own degrees of freedom, and margins add in squares (Banerjee's rule). One
pooled Satterthwaite figure covers too little when three seeds happen to lie close together.
"""

from collections.abc import Sequence
from math import hypot, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

type Table = NDArray[np.float64]
"""[seeds, units]"""
ENOUGH_SEEDS = 3
"""From two, Student's margin is 12.7 standard errors, which tells a reader nothing."""


class Variance(NamedTuple):
    size: float
    freedom: float

    def margin(self, tail: float) -> float:
        return float(stdtrit(self.freedom, 1 - tail)) * sqrt(self.size) if self.size > 0 else 0.0


class Uncertainty(NamedTuple):
    units: Variance
    seeds: Variance | None
    """None where training was not repeated often enough."""
    uniform: bool
    """Every unit gave the same value, which does not prove certainty."""
    shared: float = 0.0
    """The variance that both sources would count."""

    def margin(self, tail: float, room: float = 1.0) -> float:
        """What the error exceeds, one way, with chance `tail`. The truth has `room` to go there."""
        margin = self.units.margin(tail)
        if self.seeds:  # seeds that happen to agree cannot narrow it
            rest = Variance(self.units.size - self.shared, self.units.freedom)
            margin = max(margin, hypot(rest.margin(tail), self.seeds.margin(tail)))
        # This share of units could be as different as can be, and all have been missed.
        missed = 1 - tail ** (1 / (self.units.freedom + 1)) if self.uniform else 0
        return hypot(margin, missed * room)


def by_unit(outcomes: NDArray[np.float64], units: Sequence[str]) -> Table:
    """From [seeds, tasks, samples]. Larger units weigh more, so the mean stays that of tasks."""
    _, unit_of_task = np.unique(units, return_inverse=True)
    mean = outcomes.mean()
    sums = np.array([np.bincount(unit_of_task, row - mean) for row in outcomes.mean(axis=2)])
    table: Table = mean + sums * sums.shape[1] / len(units)
    return table


def uncertainty(values: NDArray[np.float64], trained: Sequence[Table]) -> Uncertainty:
    """Of the mean of `values`, one for each unit, which came from these trained methods.

    A method with too few seeds is taken to vary as much as the other does, or as its own show.
    """
    count = len(values)
    uniform = bool(np.ptp(values) < 1e-9)
    units = Variance(0.0 if uniform else float(values.var(ddof=1)) / count, count - 1)
    repeated = [table for table in trained if len(table) >= ENOUGH_SEEDS]
    if not repeated:
        return Uncertainty(units, None, uniform)

    few = [table for table in trained if len(table) < ENOUGH_SEEDS]
    parts, shared = [], 0.0
    for table in repeated:
        spread = seed_variance(table)
        borrowed = sum(max(spread, seed_variance(other)) / len(other) for other in few)
        parts.append(Variance(spread / len(table) + borrowed, len(table) - 1))
        shared += sum(1 / len(side) for side in (table, *few)) * _interaction(table) / count
    over_seeds = sum(part.size for part in parts)
    welch = sum(part.size**2 / part.freedom for part in parts)
    seeds = Variance(over_seeds, over_seeds**2 / welch if welch else 1)
    return Uncertainty(units, seeds, uniform, shared)


def seed_variance(table: Table) -> float:
    return float(table.mean(axis=1).var(ddof=1)) if len(table) > 1 else 0.0


def _interaction(table: Table) -> float:
    """The mean square that neither seed nor unit explains."""
    residual = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    return float((residual**2).sum()) / max((table.shape[0] - 1) * (table.shape[1] - 1), 1)
