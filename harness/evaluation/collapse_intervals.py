"""95% intervals for shares of groups, which hold at counts of 0 and with few groups."""

from collections.abc import Sequence
from math import fsum, sqrt
from typing import NamedTuple

from scipy.special import betaincinv


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def share(values: Sequence[float]) -> Interval:
    """Clopper and Pearson's. Values between 0 and 1 vary less than counts, so it suits them too."""
    total, hits = len(values), fsum(values)
    low = betaincinv(hits, total - hits + 1, 0.025) if hits > 0 else 0
    high = betaincinv(hits + 1, total - hits, 0.975) if hits < total else 1
    return Interval(hits / total, float(low), float(high))


def paired_change(before: Sequence[float], after: Sequence[float]) -> Interval:
    """The rises less the falls, with their two intervals combined by variance recovery (MOVER)."""
    changes = [b - a for a, b in zip(before, after, strict=True)]
    rise, fall = (share([max(sign * change, 0) for change in changes]) for sign in (1, -1))
    # No pair can both rise and fall, so the two shares are negatively correlated. Half a pair
    # is added to each, or a count of 0 would hide that.
    up, down = ((part.value * len(changes) + 0.5) / (len(changes) + 1) for part in (rise, fall))
    correlation = -sqrt(up * down / ((1 - up) * (1 - down)))

    def margin(of_rise: float, of_fall: float) -> float:
        return sqrt(of_rise**2 + of_fall**2 - 2 * correlation * of_rise * of_fall)

    change = rise.value - fall.value
    return Interval(
        change,
        max(change - margin(rise.value - rise.low, fall.high - fall.value), -1.0),
        min(change + margin(rise.high - rise.value, fall.value - fall.low), 1.0),
    )
