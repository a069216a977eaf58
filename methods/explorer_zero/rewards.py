"""The solver's reward and the proposer's."""

from statistics import fmean
from typing import NamedTuple

from harness import Episode, StateModel
from methods.explorer_zero.proposal import Proposal


def solver_reward(episode: Episode, proposal: Proposal, states: StateModel) -> float:
    """1 for the final state; otherwise the share of subtasks matched in any visited state."""
    if episode.success:
        return 1.0
    if not proposal.subtasks:
        return 0.0
    visited = [turn.state for turn in episode.turns if turn.acted]
    return fmean(
        any(states.satisfies(subtask.checkpoint, episode.start, state) for state in visited)
        for subtask in proposal.subtasks
    )


class ProposerReward(NamedTuple):
    """The reward is the sum. The last two terms are unbounded, so the three are logged apart."""

    difficulty: float = 0.0
    subtasks: float = 0.0
    action_types: float = 0.0


def proposer_reward(
    proposal: Proposal, solver_success: float, subtask_bonus: float, action_bonus: float
) -> ProposerReward:
    if proposal.rejection:
        return ProposerReward()
    return ProposerReward(
        difficulty=1 - abs(2 * solver_success - 1),
        subtasks=subtask_bonus * len(proposal.subtasks),
        action_types=action_bonus * len(proposal.action_types),
    )
