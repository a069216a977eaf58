"""What is logged about each step's proposals."""

from collections.abc import Sequence
from statistics import fmean, mode

from harness import Context
from methods.explorer_zero.proposal import Declared, Proposal, Rejection


def log_proposals(context: Context, proposals: Sequence[Proposal]) -> None:
    context.log({"acceptance_rate": fmean(p.rejection is None for p in proposals)})
    context.log({f"rejections/{r}": fmean(p.rejection is r for p in proposals) for r in Rejection})
    context.diagnose("proposals", _none_accepted(proposals))
    if measures := [_measure(proposal) for proposal in proposals if not proposal.rejection]:
        context.log({name: fmean(measure[name] for measure in measures) for name in measures[0]})


def record_proposal(context: Context, proposal: Proposal, solver_success: float | None) -> None:
    """`solver_success` is None for a proposal that the solver never tried."""
    details = {
        "scene": proposal.episode.task.id,
        "subtasks": [_as_json(subtask) for subtask in proposal.subtasks],
        "rejection": proposal.rejection,
        "solver_success": solver_success,
    }
    context.record("proposals", _as_json(proposal.task) | details)


def _none_accepted(proposals: Sequence[Proposal]) -> str | None:
    if not all(proposal.rejection for proposal in proposals):
        return None
    reason = mode(proposal.rejection for proposal in proposals)
    episode = next(proposal.episode for proposal in proposals if proposal.rejection is reason)
    reply = episode.turns[-1].reply[:120] if episode.turns else ""
    return (
        f"no proposal is accepted, so the solver has no task. Most are rejected as {reason}, such "
        f"as one that ended with {reply!r}. Try a larger max_turns or model, or sft first; "
        "`harness view` shows them all."
    )


def _measure(proposal: Proposal) -> dict[str, float]:
    actions = len(proposal.episode.turns) - len(proposal.subtasks) - 1
    exploring = min(proposal.contributing, default=actions)
    final = proposal.task.checkpoint
    further_to_go = [s for s in proposal.subtasks if s.checkpoint != final and not s.read_only]
    return {
        "proposer_turns/exploring": exploring,
        "proposer_turns/solving": actions - exploring,
        "composition/declared_subtasks": len(proposal.subtasks),
        "composition/verified_segments": len(further_to_go),
        "composition/action_types": len(proposal.action_types),
        "contributing_share": len(proposal.contributing) / max(actions, 1),
        "description_words": len(proposal.task.description.split()),
    } | {f"composition/{name}": value for name, value in proposal.composition.items()}


def _as_json(declared: Declared) -> dict[str, object]:
    return {"description": declared.description, "checkpoint": list(map(str, declared.checkpoint))}
