"""From a proposer's episode to a task with checkpoints, and the filter that it must pass."""

import re
from dataclasses import dataclass
from enum import StrEnum
from itertools import combinations
from typing import NamedTuple

from harness import FINISH, SUB_FINISH, Checkpoint, Episode, StateModel

REDUNDANT_JACCARD = 0.6


class Rejection(StrEnum):
    NO_FINAL_TASK = "no_final_task"
    MALFORMED_CALL = "malformed_call"
    EMPTY_CHANGE = "empty_change"
    EMPTY_SUBTASK = "empty_subtask"
    REDUNDANT_SUBTASK = "redundant_subtask"
    REPEATED_CHANGE = "repeated_change"
    UNTOUCHED_OBJECT = "untouched_object"


class Declared(NamedTuple):
    """A task or a subtask, with the change from the initial state when it was declared."""

    description: str
    checkpoint: Checkpoint


@dataclass(frozen=True)
class Proposal:
    episode: Episode
    task: Declared
    subtasks: tuple[Declared, ...]
    contributing: frozenset[int]
    """The turns that brought about a checkpoint."""
    action_types: frozenset[str]
    """Of those turns."""
    rejection: Rejection | None


def read_proposal(episode: Episode, states: StateModel) -> Proposal:
    task, subtasks = Declared("", ()), []
    contributing: set[int] = set()
    for index, turn in enumerate(episode.turns):
        if turn.call is None or turn.call.tool not in (SUB_FINISH.name, FINISH.name):
            continue
        description = turn.call.argument
        declared = Declared(description, states.change(episode.start, turn.state, description))
        contributing |= states.contributing(episode.start, episode.turns[: index + 1], description)
        if turn.call.tool == FINISH.name:
            task = declared
        else:
            subtasks.append(declared)
    calls = (episode.turns[index].call for index in contributing)
    action_types = frozenset(states.action_type(call.argument) for call in calls if call)
    rejection = _rejection(episode, task, subtasks, states)
    return Proposal(
        episode, task, tuple(subtasks), frozenset(contributing), action_types, rejection
    )


def _rejection(
    episode: Episode, task: Declared, subtasks: list[Declared], states: StateModel
) -> Rejection | None:
    if not task.description:
        return Rejection.NO_FINAL_TASK
    if any(turn.call is None for turn in episode.turns):
        return Rejection.MALFORMED_CALL
    # Empty or repeated changes would pay an idle solver, or a proposer that pads its list.
    if not task.checkpoint:
        return Rejection.EMPTY_CHANGE
    if not all(subtask.checkpoint for subtask in subtasks):
        return Rejection.EMPTY_SUBTASK
    twins = [(a, b) for a, b in combinations(subtasks, 2) if a.checkpoint == b.checkpoint]
    if any(_jaccard(a.description, b.description) > REDUNDANT_JACCARD for a, b in twins):
        return Rejection.REDUNDANT_SUBTASK
    if twins:
        return Rejection.REPEATED_CHANGE
    actions = (turn.call.argument for turn in episode.turns if turn.call and turn.acted)
    touched = frozenset[str]().union(*map(states.mentions, actions))
    if any(states.mentions(declared.description) - touched for declared in (task, *subtasks)):
        return Rejection.UNTOUCHED_OBJECT
    return None


def _jaccard(first: str, second: str) -> float:
    a, b = (set(re.findall(r"\w+", text.lower())) for text in (first, second))
    return len(a & b) / len(a | b) if a | b else 1.0
