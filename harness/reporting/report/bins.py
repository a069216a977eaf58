"""Tasks, parted by how complex they are."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from harness.evaluation.scores import Scores
from harness.reporting.report.document import words
from harness.reporting.report.study import Study

BINS = 4
COMPLEXITY = {
    "predicates": "Test predicates",
    "api_calls": "API calls",
    "solution_lines": "Solution lines",
    "reference_length": "Reference length",
}
_SHOWN_OTHERWISE = ("difficulty", "app_count")


class Subset(NamedTuple):
    label: str
    ids: Collection[str]

    def of(self, scores: Scores) -> Scores:
        return scores.where(lambda task: task.id in self.ids)


def complexity_bins(study: Study) -> dict[str, list[Subset]]:
    """By the title of each measure that varies. Another tool's own columns may mean anything."""
    own = {name for task in study.tasks for name in task.measures} if study.all_runs else set()
    titles = COMPLEXITY | {
        name: words(name) for name in sorted(own - {*COMPLEXITY, *_SHOWN_OTHERWISE})
    }
    found = {title: _quantiles(study, measure) for measure, title in titles.items()}
    return {title: bins for title, bins in found.items() if len(bins) > 1}


def _quantiles(study: Study, measure: str) -> list[Subset]:
    """As near to equal in size as ties allow."""
    values = {task.id: task.measures[measure] for task in study.tasks if measure in task.measures}
    distinct, counts = np.unique(list(values.values()), return_counts=True)
    middles = (counts.cumsum() - counts / 2) / max(len(values), 1)
    bin_of = (middles * BINS).astype(int) if len(distinct) > BINS else np.arange(len(distinct))
    bins = []
    for number in np.unique(bin_of):
        low, high = distinct[bin_of == number][[0, -1]].tolist()
        label = f"{low:g}" if low == high else f"{low:g}\N{EN DASH}{high:g}"
        bins.append(Subset(label, {task for task, v in values.items() if low <= v <= high}))
    return bins
