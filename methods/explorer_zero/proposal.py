"""From a proposer's episode to a task with checkpoints, and the filter that it must pass."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import combinations
from typing import NamedTuple

from harness import FINISH, SUB_FINISH, Answer, Checkpoint, Episode, StateModel

REDUNDANT_JACCARD = 0.6


class Rejection(StrEnum):
    NO_FINAL_TASK = "no_final_task"
    MALFORMED_CALL = "malformed_call"
    EMPTY_CHANGE = "empty_change"
    EMPTY_SUBTASK = "empty_subtask"
    REDUNDANT_SUBTASK = "redundant_subtask"
    REPEATED_CHANGE = "repeated_change"
    UNTOUCHED_OBJECT = "untouched_object"
    UNOBSERVED_ANSWER = "unobserved_answer"
    ANSWER_IN_QUESTION = "answer_in_question"


class Declared(NamedTuple):
    """A task or a subtask, with the change from the initial state when it was declared."""

    description: str
    checkpoint: Checkpoint
    answer: Answer | None = None
    """If it is a question."""
    read_only: bool = False
    """A subtask that only looked something up. Its checkpoint is that call."""


@dataclass(frozen=True)
class Proposal:
    episode: Episode
    task: Declared
    rejection: Rejection | None
    subtasks: tuple[Declared, ...] = ()
    contributing: frozenset[int] = frozenset()
    """The turns that brought about a checkpoint."""
    action_types: frozenset[str] = frozenset()
    """Of those turns."""
    solution: tuple[str, ...] = ()
    """The actions that brought about the final checkpoint."""
    composition: Mapping[str, float] = field(default_factory=dict)
    """The environment's own measures."""


def read_proposal(episode: Episode, states: StateModel) -> Proposal:
    task, subtasks = Declared("", ()), []
    contributing: set[int] = set()
    solution: tuple[str, ...] = ()
    previous = episode.start
    for index, turn in enumerate(episode.turns):
        if turn.call is None or turn.call.tool not in (SUB_FINISH.name, FINISH.name):
            continue
        description = turn.call.argument
        change = states.change(episode.start, turn.state, description)
        declared = Declared(description, change, states.answer(turn.state))
        needed = states.contributing(episode.start, episode.turns[: index + 1], description)
        contributing |= needed
        if turn.call.tool == FINISH.name:
            task, solution = declared, _actions(episode, needed)
        elif (lookup := states.lookup(previous, turn.state)) and change == states.change(
            episode.start, previous, description
        ):
            subtasks.append(Declared(description, lookup, read_only=True))
        else:
            subtasks.append(declared)
        previous = turn.state
    return Proposal(
        episode,
        task,
        _rejection(episode, task, subtasks, states),
        tuple(subtasks),
        frozenset(contributing),
        states.action_types(episode.turns, contributing),
        solution,
        states.composition(episode.turns, contributing),
    )


def read_one_shot(episode: Episode, states: StateModel) -> Proposal:
    """The task and its end condition are only written, so nothing shows that they can be met."""
    call = episode.turns[-1].call if episode.turns else None
    if call is None or call.tool != FINISH.name:
        return Proposal(episode, Declared("", ()), Rejection.NO_FINAL_TASK)
    description, checkpoint = states.read_task(call.argument)
    rejection = None if description and checkpoint else Rejection.MALFORMED_CALL
    return Proposal(episode, Declared(description, checkpoint or ()), rejection)


def _actions(episode: Episode, turns: set[int]) -> tuple[str, ...]:
    calls = (episode.turns[index].call for index in sorted(turns))
    return tuple(call.argument for call in calls if call)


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
    answers = [declared.answer for declared in (task, *subtasks) if declared.answer]
    if not all(answer.observed for answer in answers):
        return Rejection.UNOBSERVED_ANSWER
    if any(_says(task.description, part) for answer in answers for part in answer.parts):
        return Rejection.ANSWER_IN_QUESTION
    return None


def _says(text: str, words: str) -> bool:
    """As whole words. They lead the pattern, which `re` then finds in linear time."""
    words = words.lower()
    return bool(re.search(rf"(?s){re.escape(words)}(?!\w)(?<!\w.{{{len(words)}}})", text.lower()))


def _jaccard(first: str, second: str) -> float:
    a, b = (set(re.findall(r"\w+", text.lower())) for text in (first, second))
    return len(a & b) / len(a | b) if a | b else 1.0
