"""The solver's reward and the proposer's."""

from collections.abc import Sequence
from math import inf
from statistics import fmean
from typing import NamedTuple

from harness import Episode, StateModel
from methods.explorer_zero.proposal import Declared, Proposal


def solver_reward(episode: Episode, subtasks: Sequence[Declared], states: StateModel) -> float:
    """1 for the final state; otherwise the share of subtasks matched in any visited state."""
    if episode.success:
        return 1.0
    if not subtasks:
        return 0.0
    visited = [turn.state for turn in episode.turns if turn.acted]
    return fmean(
        any(states.satisfies(subtask.checkpoint, episode.start, state) for state in visited)
        for subtask in subtasks
    )


class Bonuses(NamedTuple):
    per_subtask: float
    per_action_type: float
    cap: float | None = None


class ProposerReward(NamedTuple):
    """The reward is the sum. The bonuses can swamp difficulty, so the three are logged apart."""

    difficulty: float = 0.0
    subtasks: float = 0.0
    action_types: float = 0.0


def proposer_reward(proposal: Proposal, solver_success: float, bonuses: Bonuses) -> ProposerReward:
    if proposal.rejection:
        return ProposerReward()
    cap = inf if bonuses.cap is None else bonuses.cap
    return ProposerReward(
        difficulty=1 - abs(2 * solver_success - 1),
        subtasks=min(bonuses.per_subtask * sum(not s.read_only for s in proposal.subtasks), cap),
        action_types=min(bonuses.per_action_type * len(proposal.action_types), cap),
    )
