"""The chance that a group's rewards are all equal, so that it gives no gradient."""

from collections.abc import Sequence
from math import exp, fsum, isclose, log1p
from typing import NamedTuple

from harness.core.errors import HarnessError

LARGEST_GROUP = 10**300
"""Beyond this a size no longer fits in a float."""


class Forecast(NamedTuple):
    """The fields about subtasks are None without `q`."""

    p: float
    group_size: int
    binary: float
    subtask: float | None
    subtask_given_all_fail: float | None
    target: float
    group_size_needed: int | None
    subtask_group_size_needed: int | None


def forecast(
    p: float, group_size: int, q: Sequence[float] | None = None, target: float = 0.05
) -> Forecast:
    """`q[k]` is the chance that a failed rollout completes `k` of `len(q) - 1` subtasks."""
    if not 0 <= p <= 1:
        raise HarnessError(f"The success probability must be from 0 to 1, not {p}.")
    if not 1 <= group_size <= LARGEST_GROUP:
        raise HarnessError(f"The group size must be from 1 to {LARGEST_GROUP:.0e}.")
    if not 0 < target < 1:
        raise HarnessError(f"The target must be above 0 and below 1, not {target}.")
    if q is not None and not (all(0 <= x <= 1 for x in q) and isclose(fsum(q), 1, abs_tol=1e-6)):
        raise HarnessError(f"The subtask shares must be from 0 to 1 and sum to 1, not {list(q)}.")
    binary, subtask = reward_chances(p), q and reward_chances(p, q)
    return Forecast(
        p,
        group_size,
        binary=all_alike(binary, group_size),
        subtask=all_alike(subtask, group_size) if subtask else None,
        subtask_given_all_fail=all_alike(q, group_size) if q else None,
        target=target,
        group_size_needed=smallest_group(binary, target),
        subtask_group_size_needed=smallest_group(subtask, target) if subtask else None,
    )


def reward_chances(p: float, q: Sequence[float] = ()) -> list[float]:
    """Of each distinct reward. A failure that completes every subtask ties with a success."""
    if len(q) < 2:
        return [1 - p, p]
    return [*((1 - p) * share for share in q[:-1]), p + (1 - p) * q[-1]]


def all_alike(chances: Sequence[float], group_size: int) -> float:
    """The sum of each chance to the power of the group size."""
    others = sorted(chances)[:-1]
    # The largest is taken from the others, since 1 - p rounds to 1 for a tiny p.
    commonest = exp(group_size * log1p(-fsum(others)))
    return min(commonest + fsum(chance**group_size for chance in others), 1.0)


def smallest_group(chances: Sequence[float], target: float) -> int | None:
    """The least size that collapses less often than the target; None if one reward is certain."""
    too_small, enough = 1, LARGEST_GROUP
    if all_alike(chances, enough) >= target:
        return None
    while enough - too_small > 1:
        middle = (too_small + enough) // 2
        if all_alike(chances, middle) < target:
            enough = middle
        else:
            too_small = middle
    return enough
