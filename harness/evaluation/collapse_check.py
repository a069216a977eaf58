"""Predicted against observed collapse in the groups that runs stored. Figures are from 0 to 1."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import comb
from statistics import fmean, multimode
from typing import Literal, NamedTuple

from harness.core.errors import HarnessError
from harness.core.run_folder import RunFolder
from harness.evaluation.collapse import all_alike, reward_chances
from harness.evaluation.collapse_intervals import Interval, paired_change, share

SMALLEST_STORED = 4
"""Half of a smaller group is one rollout, which always collapses."""

type Rewards = Literal["binary", "subtask"]


class StoredGroup(NamedTuple):
    """Unguided solver rollouts of one task at one policy, in the order of their seeds."""

    success: Sequence[float]
    subtask_reward: Sequence[float] | None


class Prediction(NamedTuple):
    """At `CollapseCheck.group_size`, with each group split in two."""

    rewards: Rewards
    given_all_fail: bool
    groups: int
    predicted: Interval
    observed: Interval
    difference: Interval
    """Observed minus predicted, paired by group."""
    agrees: bool


class Observed(NamedTuple):
    """In whole groups, as they were sampled."""

    rewards: Rewards
    given_all_fail: bool
    groups: int
    collapsed: Interval


class SubtaskEffect(NamedTuple):
    """In whole groups: collapse under subtask rewards minus that under binary ones, paired."""

    given_all_fail: bool
    groups: int
    difference: Interval
    verdict: Literal["lower", "higher", "undecided"]


class CollapseCheck(NamedTuple):
    """A row with no groups is left out; binary rewards overall always come first."""

    group_size: int
    stored_sizes: list[int]
    groups: int
    success: float
    from_mean_success: float
    """The binary formula at `success` and `group_size`, as if all tasks were equally hard."""
    predictions: list[Prediction]
    observed: list[Observed]
    subtask_effects: list[SubtaskEffect]


def check_collapse(
    folders: Sequence[RunFolder], group_size: int | None = None
) -> CollapseCheck | None:
    """Pools the runs. None if they stored no group large enough to split."""
    return check_groups([group for folder in folders for group in _read(folder)], group_size)


def check_groups(
    groups: Sequence[StoredGroup], group_size: int | None = None
) -> CollapseCheck | None:
    """At half the commonest stored size, unless given. Groups too small for that are left out."""
    sizes = [size for group in groups if (size := len(group.success)) >= SMALLEST_STORED]
    if not sizes:
        return None
    size = min(multimode(sizes)) // 2 if group_size is None else group_size
    if not 2 <= size <= max(sizes) // 2:
        raise HarnessError(
            f"The group size must be from 2 to {max(sizes) // 2}, half of the {max(sizes)} "
            f"rollouts stored in a group, not {size}."
        )
    groups = [group for group in groups if len(group.success) >= 2 * size]
    paid: dict[Rewards, list[_Paid]] = {
        "binary": [_Paid(group.success, group.success) for group in groups],
        "subtask": [_Paid(success, rewards) for success, rewards in groups if rewards],
    }
    cases = [(rewards, given) for given in (False, True) for rewards in paid]
    success = fmean(fmean(group.success) for group in groups)
    return CollapseCheck(
        size,
        sorted({len(group.success) for group in groups}),
        len(groups),
        success,
        all_alike(reward_chances(success), size),
        [row for r, given in cases if (row := _predict(paid[r], r, given, size))],
        [whole for r, given in cases if (whole := _observe(paid[r], r, given))],
        [gain for given in (False, True) if (gain := _subtask_effect(paid["subtask"], given))],
    )


def estimate_collapse(rewards: Sequence[float], group_size: int) -> float:
    """Unbiased, which the formula at an estimated `p` is not. It needs `group_size` rewards."""
    alike = sum(comb(count, group_size) for count in Counter(rewards).values())
    return alike / comb(len(rewards), group_size)


class _Paid(NamedTuple):
    success: Sequence[float]
    rewards: Sequence[float]


def _predict(
    groups: Sequence[_Paid], name: Rewards, given_all_fail: bool, size: int
) -> Prediction | None:
    """Counts collapse in each group's first `size` rollouts, and predicts it from the rest."""
    predicted, observed = [], []
    for success, rewards in groups:
        rest = rewards[size:]
        if given_all_fail:
            rest = [reward for reward, won in zip(rest, success[size:], strict=True) if not won]
            if any(success[:size]) or len(rest) < size:
                continue
        predicted.append(estimate_collapse(rest, size))
        observed.append(_collapsed(rewards[:size]))
    if not observed:
        return None
    difference = paired_change(predicted, observed)
    agrees = difference.low <= 0 <= difference.high
    return Prediction(
        name, given_all_fail, len(observed), share(predicted), share(observed), difference, agrees
    )


def _observe(groups: Sequence[_Paid], name: Rewards, given_all_fail: bool) -> Observed | None:
    collapsed = [_collapsed(group.rewards) for group in _given(groups, given_all_fail)]
    return Observed(name, given_all_fail, len(collapsed), share(collapsed)) if collapsed else None


def _subtask_effect(groups: Sequence[_Paid], given_all_fail: bool) -> SubtaskEffect | None:
    if not (groups := _given(groups, given_all_fail)):
        return None
    change = paired_change(
        [_collapsed(group.success) for group in groups],
        [_collapsed(group.rewards) for group in groups],
    )
    return SubtaskEffect(
        given_all_fail,
        len(groups),
        change,
        "lower" if change.high < 0 else "higher" if change.low > 0 else "undecided",
    )


def _given(groups: Sequence[_Paid], all_fail: bool) -> Sequence[_Paid]:
    return [group for group in groups if not any(group.success)] if all_fail else groups


def _collapsed(rewards: Sequence[float]) -> bool:
    return len(set(rewards)) == 1


def _read(folder: RunFolder) -> Iterator[StoredGroup]:
    for label in folder.record_labels("solver_groups"):
        for record in folder.each_record("solver_groups", label):
            yield StoredGroup(record["success"], record["subtask_reward"])
