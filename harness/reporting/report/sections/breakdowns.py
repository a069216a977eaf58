"""Success by task type, complexity, app and turn budget."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from harness.core.types import Task
from harness.evaluation.scores import Scores
from harness.evaluation.statistics import difference, rate
from harness.reporting.report.bins import Subset, complexity_bins
from harness.reporting.report.document import Block, Chart, Exhibit, Panel, Point
from harness.reporting.report.labels import even_parts, numbered
from harness.reporting.report.sections.scores import MOST_COLUMNS, PASSES, rate_point, rate_record
from harness.reporting.report.study import Study
from harness.reporting.table import Column, Table

_MOST_SUBSETS = 40
_BUDGETS = 16
_SUBTASKS = ("explorer_zero", "explorer_zero:no_subtasks")


def task_types(study: Study) -> Iterator[Block]:
    kinds, note = _subsets(study, lambda task: filter(None, [task.kind]))
    if len(kinds) < 2:
        return
    partial = {name: s for name, scores in study.scores.items() if (s := scores.partial_credit())}
    yield from _by_type("types", f"Success (%) by task type: {PASSES}.{note}", kinds, study.scores)
    if partial:
        yield from _by_type("types_score", f"Partial score (%) by task type.{note}", kinds, partial)
    series = {
        name: [rate_point(_with_count(kind), kind.of(scores)) for kind in kinds]
        for name, scores in study.scores.items()
    }
    caption = f"Success by task type, with task counts and 95% intervals.{note}"
    yield Chart("types", caption, [Panel("", "Task type", "Success (%)", series)], sideways=True)


def complexity(study: Study) -> Iterator[Block]:
    measures = complexity_bins(study)
    panels = []
    for title, bins in measures.items():
        series = {
            name: [rate_point(_with_count(part), part.of(scores)) for part in bins]
            for name, scores in study.scores.items()
        }
        panels.append(Panel("", title, "Success (%)", series))
    caption = "Success by complexity, with task counts and 95% intervals. "
    yield Chart("complexity", caption + "Bins are as equal in size as ties allow.", panels)
    for method, against in list(study.pairs(*_SUBTASKS))[:1]:
        yield Chart(
            "complexity_gain",
            f"What subtasks gain, by complexity: {method} minus {against}, paired, "
            "with 95% intervals that are not corrected for the number of bins.",
            [_gains(study, title, bins, [method], against) for title, bins in measures.items()],
        )


def apps(study: Study) -> Iterator[Block]:
    used, note = _subsets(study, lambda task: task.apps)
    first, *others = study.methods
    contrasts = {"apps": (others, first)}
    for method, against in list(study.pairs(*_SUBTASKS))[:1]:
        contrasts |= {"apps_subtasks": ([method], against)} if against != first else {}
    for name, (methods, against) in contrasts.items():
        yield Chart(
            name,
            f"Paired gain over {against} on the tasks that need each app, with task counts and "
            f"uncorrected 95% intervals. A task counts for each of its apps.{note}",
            [_gains(study, "App", used, methods, against)],
            sideways=True,
        )


def turn_budget(study: Study) -> Iterator[Block]:
    longest = max((s.turns.max() for s in study.scores.values() if s.turns is not None), default=0)
    if longest < 2 or not any(scores.success.any() for scores in study.scores.values()):
        return
    budgets = np.unique(np.linspace(1, longest, _BUDGETS).round()).tolist()
    series = {
        name: [rate_point(n, within) for n in budgets if (within := scores.within_turns(int(n)))]
        for name, scores in study.scores.items()
    }
    yield Chart(
        "turn_budget",
        "Success within a budget of turns, with 95% intervals as bands. The same episodes are cut "
        "off at each budget, as the agent is not told its limit, so no curve can fall.",
        [Panel("", "Turn budget", "Success (%)", series)],
    )


def _subsets(study: Study, labels: Callable[[Task], Iterable[str]]) -> tuple[list[Subset], str]:
    """The largest ones by name, and a note if any is left out."""
    ids = defaultdict(set)
    for task in study.tasks:
        for label in labels(task):
            ids[label].add(task.id)
    kept = sorted(ids, key=lambda label: (-len(ids[label]), label))[:_MOST_SUBSETS]
    note = f" These are the {len(kept)} largest of {len(ids):,}." * (len(kept) < len(ids))
    return [Subset(label, ids[label]) for label in sorted(kept)], note


def _with_count(subset: Subset) -> str:
    return f"{subset.label} (n={len(subset.ids)})"


def _by_type(
    name: str, caption: str, kinds: Sequence[Subset], grids: Mapping[str, Scores]
) -> Iterator[Exhibit]:
    for file, methods in numbered(name, even_parts(list(grids), MOST_COLUMNS)):
        rows, records = [], []
        for kind in kinds:
            rates = {method: rate(kind.of(grids[method])) for method in methods}
            rows.append([kind.label, str(len(kind.ids)), *map(str, rates.values())])
            records += [
                {"task_type": kind.label, "tasks": len(kind.ids), "method": m, **rate_record(found)}
                for m, found in rates.items()
            ]
        columns = [Column("Task type", numeric=False), *map(Column, ["Tasks", *methods])]
        yield Exhibit(file, caption, Table(columns, rows), records)


def _gains(
    study: Study, title: str, subsets: Sequence[Subset], methods: Sequence[str], against: str
) -> Panel:
    series: dict[str, list[Point]] = {method: [] for method in methods}
    for part in subsets:
        baseline = part.of(study.scores[against])
        for method, points in series.items():
            gain, low, high, _ = difference(baseline, part.of(study.scores[method]))
            points.append(Point(_with_count(part), gain, low, high, len(part.ids)))
    return Panel("", title, "Gain (points)", series, zero_line=True)
