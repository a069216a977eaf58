"""What is logged about each step's guidance."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, variance

from harness import Context, Group
from methods.actguide.guidance import Ladder


def log_guidance(context: Context, ladders: Sequence[Ladder], groups: Sequence[Group]) -> None:
    if not ladders:
        return
    collapsed = [ladder.group(ladder.unguided).collapsed for ladder in ladders]
    context.log(
        {
            "collapsed_groups/unguided": fmean(collapsed),
            "unguided_success": fmean(e.success for ladder in ladders for e in ladder.unguided),
            "guidance/fell_back": fmean(ladder.fell_back for ladder in ladders),
            "guidance/guided": fmean(ladder.level is not None for ladder in ladders),
            "guidance/no_plan": fmean(not ladder.plan for ladder in ladders),
            "search_rollouts": sum(ladder.searched - len(ladder.guided) for ladder in ladders),
        }
    )
    if levels := [ladder.level for ladder in ladders if ladder.level is not None]:
        context.log({"guidance_level": fmean(levels)})

    risks = defaultdict(list)
    for ladder, was_collapsed, group in zip(ladders, collapsed, groups, strict=True):
        ratios = [e.log_ratio for e in ladder.guided if e.log_ratio is not None]
        risk = variance(ratios) if len(ratios) > 1 else None
        if risk is not None and ladder.level:
            risks[_band(ladder.level)].append(risk)
        record = {
            "task_id": ladder.brief.task.id,
            "plan_length": len(ladder.plan),
            "unguided_successes": sum(episode.success for episode in ladder.unguided),
            "level": ladder.level,
            "guided_successes": sum(episode.success for episode in ladder.guided),
            "collapsed_before": was_collapsed,
            "collapsed_after": group.collapsed,
            "off_policy_risk": risk,
        }
        context.record("guidance", record)
    context.log({f"off_policy_risk/{band}": fmean(values) for band, values in risks.items()})


def _band(level: int) -> str:
    """1, 2, 3-4, 5-8 and so on: few enough for one plot."""
    top = 1 << (level - 1).bit_length()
    return f"level_{top}" if top <= 2 else f"levels_{top // 2 + 1}-{top}"
