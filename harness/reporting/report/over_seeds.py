"""Logged values, averaged over training seeds."""

from collections.abc import Sequence
from math import hypot
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from harness.core.stored_run import StoredRun
from harness.evaluation.statistics import TAIL
from harness.reporting.report.document import Point
from harness.reporting.report.study import rows_with

BAND = (
    "Lines are means over seeds, interpolated linearly over the range that the seeds share. "
    "Bands are ± one standard error over seeds; one seed has none."
)
_REACH = 5
SMOOTHING = (
    "Each seed is first smoothed by a centred mean over about a quarter of its steps, "
    f"and at most {2 * _REACH + 1}."
)


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def curve(
    runs: Sequence[StoredRun], metric: str, against: Sequence[str], scale: float, *, smooth: bool
) -> list[Point]:
    """x is the sum of these costs, with what a run inherited. At one x, the latest value counts."""
    lines = []
    for run in runs:
        inherited = run.inherited_cost
        start = sum(getattr(inherited, name) for name in against)
        keys = ["step" if name == "steps" else f"cost/{name}" for name in against]
        line = {sum(row.get(key, 0) for key in keys): row[metric] for row in rows_with(run, metric)}
        if line:
            x, y = np.array(list(line.items())).T
            lines.append((start + x, _smoothed(y) if smooth else y))
    if not lines:
        return []
    grid = np.unique(np.concatenate([x for x, _ in lines]))
    values = scale * np.array([np.interp(grid, x, y, np.nan, np.nan) for x, y in lines])
    present = ~np.isnan(values)
    seeds = int(present.sum(axis=0).max())
    shared = present.sum(axis=0) == seeds
    return _with_errors(
        grid[shared].tolist(), values.T[shared][present.T[shared]].reshape(-1, seeds)
    )


def _smoothed(values: np.ndarray) -> np.ndarray:
    window = np.ones(2 * min(len(values) // 8, _REACH) + 1)
    counts = np.convolve(np.ones(len(values)), window, "same")
    return np.asarray(np.convolve(values, window, "same") / counts)


def mean_point(x: str, of_seeds: Sequence[float]) -> Point:
    return _with_errors([x], np.array([of_seeds]))[0]


def _with_errors(places: Sequence[float | str], values: np.ndarray) -> list[Point]:
    """From [places, seeds]."""
    seeds, means = values.shape[1], values.mean(axis=1).tolist()
    if seeds == 1:
        return [Point(x, y, n=1) for x, y in zip(places, means, strict=True)]
    errors = (values.std(axis=1, ddof=1) / seeds**0.5).tolist()
    return [Point(x, y, y - e, y + e, seeds) for x, y, e in zip(places, means, errors, strict=True)]


def seed_estimate(family: int, plus: Sequence[float], minus: Sequence[float] = ()) -> Estimate:
    """One mean over seeds, less another. Student's margins add in squares, as they do for scores.

    There is no interval where a side has one seed, or where no seed differs from the rest.
    """
    sides = [np.array(side) for side in (plus, minus) if side]
    value = float(sides[0].mean() - sum(side.mean() for side in sides[1:]))
    if min(map(len, sides)) < 2 or max(np.ptp(side) for side in sides) < 1e-9:
        return Estimate(value)
    margin = hypot(
        *(stdtrit(len(s) - 1, 1 - TAIL / family) * s.std(ddof=1) / len(s) ** 0.5 for s in sides)
    )
    return Estimate(value, value - margin, value + margin)
