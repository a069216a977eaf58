"""Charts of what runs logged while they trained."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from harness.reporting.report.document import Block, Chart, Panel, Point, words
from harness.reporting.report.labels import even_parts, numbered
from harness.reporting.report.over_seeds import BAND, SMOOTHING, curve, mean_point
from harness.reporting.report.study import Study, rows_with

_STEP = "Step"
_VALIDATION = "validation/success"
_MOST_PANELS = 12
_SHARES = re.compile(
    r"acceptance_rate|proposals_solved|contributing_share|composition/multi_app|unguided_success"
    r"|(validation|zero_reward|collapsed_groups|guidance|rejections)/.*"
)
_LEADING = ("reward", "zero_reward", "collapsed_groups")
_NOT_PLOTTED = re.compile(f"step|stage|cost/.*|{_VALIDATION}")


def learning_curves(study: Study) -> Iterator[Block]:
    axes = {_STEP: ["steps"], "Sampled tokens": ["sampled_tokens"]}
    caption = "Success on validation tasks during training, from one sample of each."
    if any(run.cost.demonstration_tokens for run in study.all_runs):
        axes["Sampled and imitated tokens"] = ["sampled_tokens", "demonstration_tokens"]
        caption += " Imitation samples nothing, so all of it lies at one count of sampled tokens."
    panels = [
        Panel("", label, "Validation success (%)", _curves(study, _VALIDATION, costs))
        for label, costs in axes.items()
    ]
    yield Chart("learning", f"{caption} {BAND}", panels)


def proposer(study: Study) -> Iterator[Block]:
    titles = {
        "acceptance_rate": "Proposals accepted",
        "proposals_solved": "Solver's success on them",
        "description_words": "Words in a description",
        "proposer_turns/exploring": "Turns exploring",
        "proposer_turns/solving": "Turns solving",
        "contributing_share": "Actions that contribute",
    }
    titles |= {
        m: f"Reward for {_last_words(m).lower()}" for m in study.metrics_under("proposer_reward/")
    }
    yield _by_step(study, "proposer", "What the proposer does over training.", titles)
    reasons = {
        method: [
            mean_point(_last_words(metric), [100 * fmean(values) for values in seeds])
            for metric in study.metrics_under("rejections/")
            if (seeds := study.logged(method, metric))
        ]
        for method in study.methods
    }
    yield Chart(
        "rejections",
        "Why proposals were rejected: means over steps and seeds, ± one standard error over seeds.",
        [Panel("", "Reason", "Proposals (%)", reasons, zero_line=True)],
        sideways=True,
    )


def composition(study: Study) -> Iterator[Block]:
    titles = {metric: _last_words(metric) for metric in study.metrics_under("composition/")}
    caption = "What accepted proposals are made of. A verified segment is a subtask short of the "
    yield _by_step(study, "composition", caption + "final change.", titles)


def signal(study: Study) -> Iterator[Block]:
    titles = {
        "reward/solver": "Mean reward",
        "zero_reward/solver": "Rollouts with zero reward",
        "collapsed_groups/solver": "Collapsed groups",
    }
    caption = (
        "The solver's training signal. A collapsed group has equal rewards, and so no advantage. "
        "Methods train on different tasks and rewards, so these do not rank them."
    )
    yield _by_step(study, "signal", caption, titles)


def guidance(study: Study) -> Iterator[Block]:
    titles = {
        "guidance/fell_back": "Groups that fell back",
        "guidance/guided": "Groups guided",
        "guidance_level": "Mean level found",
        "search_rollouts": "Rollouts discarded in search",
        "collapsed_groups/unguided": "Collapsed before guidance",
        "unguided_success": "Success before guidance",
    }
    yield _by_step(study, "guidance", "Guidance over training.", titles)
    bands = study.risk_bands()
    risks = {
        method: [
            mean_point(label, [fmean(values) for values in seeds])
            for label, metric in bands.items()
            if (seeds := study.logged(method, metric))
        ]
        for method in study.methods
    }
    yield Chart(
        "off_policy_risk",
        "Off-policy risk by level: the variance of the summed log-ratio among a task's guided "
        "rollouts. Means over steps and seeds, ± one standard error over seeds.",
        [Panel("", "Level (reference actions shown)", "Off-policy risk", risks, order=list(bands))],
    )


def every_metric(study: Study) -> Iterator[Block]:
    """A metric named `panel/line` is one line of a panel, as in TensorBoard."""
    for run in study.all_runs:
        panels: dict[str, dict[str, list[Point]]] = defaultdict(dict, {n: {} for n in _LEADING})
        for metric in study.metrics_under(""):
            if not _NOT_PLOTTED.fullmatch(metric):
                panel, _, line = metric.partition("/")
                points = [Point(row["step"], row[metric]) for row in rows_with(run, metric)]
                panels[panel][line.replace("_", " ")] = points
        staged = rows_with(run, "stage")
        breaks = [a["step"] + 0.5 for a, b in pairwise(staged) if a["stage"] != b["stage"]]
        drawn = [
            Panel(words(title), _STEP, "", lines, breaks=breaks)
            for title, lines in panels.items()
            if lines
        ]
        caption = "Metrics as logged at each step." + " Dotted lines part the stages." * bool(
            breaks
        )
        for name, part in numbered("metrics", even_parts(drawn, _MOST_PANELS)):
            yield Chart(name, caption, part, of_methods=False)


def _by_step(study: Study, name: str, caption: str, titles: dict[str, str]) -> Chart:
    panels = [
        Panel(title + " (%)" * bool(_SHARES.fullmatch(metric)), _STEP, "", _curves(study, metric))
        for metric, title in titles.items()
    ]
    return Chart(name, f"{caption} {BAND} {SMOOTHING}", panels)


def _curves(study: Study, metric: str, costs: Sequence[str] = ("steps",)) -> dict[str, list[Point]]:
    scale = 100 if _SHARES.fullmatch(metric) else 1
    smooth = metric != _VALIDATION
    return {
        method: curve(runs, metric, costs, scale, smooth=smooth)
        for method, runs in study.runs.items()
    }


def _last_words(metric: str) -> str:
    return words(metric.partition("/")[2]).replace("apis", "APIs")
