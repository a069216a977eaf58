"""A board as the sections read it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

from harness.core.stored_run import Cost, StoredRun
from harness.evaluation.collapse_check import CollapseCheck, check_collapse
from harness.evaluation.results import Board
from harness.evaluation.retention import Ability, retention_scores
from harness.evaluation.scores import BASE, Scores
from harness.evaluation.settings import Differences, other_differences
from harness.reporting.paths import without_folders
from harness.reporting.report.labels import counterparts, named

_LARGEST_DRAWN = 1e100
"""Statistics and axes overflow on values near the largest float."""


class Study:
    def __init__(self, board: Board) -> None:
        self.env, self.split, self.weights = board.env, board.split, board.weights
        self.model, self.protocol = map(without_folders, (board.model, board.protocol))
        self.protocol_name, self.unrecorded = board.protocol_name, board.unrecorded
        # A file from another tool may not say what the others know of the same tasks.
        self.tasks = max(
            (entry.scores.tasks for entry in board.entries.values()),
            key=lambda tasks: sum(bool(t.kind) + bool(t.scenario) + len(t.measures) for t in tasks),
        )
        self.scores: dict[str, Scores] = {}
        self.runs: dict[str, Sequence[StoredRun]] = {}
        for given, entry in board.entries.items():
            name = without_folders(given) if entry.runs else given
            name += f" #{len(self.scores) + 1}" if name in self.scores else ""
            self.scores[name] = replace(entry.scores, method=name, tasks=self.tasks)
            self.runs[name] = entry.runs
        self.methods = list(self.scores)
        self.all_runs = [run for runs in self.runs.values() for run in runs]

    @property
    def unit(self) -> str:
        """What intervals treat as independent."""
        return "scenario" if all(task.scenario for task in self.tasks) else "task"

    @property
    def subset_of(self) -> int | None:
        """The size of the split, if only a part of it was scored."""
        stated = re.match(r"tasks=\d+/(\d{1,9})", self.protocol)
        return int(stated[1]) if stated and int(stated[1]) > len(self.tasks) else None

    @property
    def protocol_label(self) -> str:
        return self.protocol_name or self.protocol or "not recorded"

    @property
    def scored_on(self) -> str:
        return self.split + " (subset)" * bool(self.subset_of)

    def pairs(self, candidate: str, baseline: str) -> Iterator[tuple[str, str]]:
        """The methods that have these two labels."""
        for name in named(self.methods, candidate):
            yield from ((name, other) for other in counterparts(self.methods, baseline, name))

    def cost(self, method: str) -> Cost | None:
        """The mean over seeds, where it is known."""
        if not (runs := self.runs[method]):
            return Cost() if method == BASE else None
        return Cost(*map(fmean, zip(*(run.cost for run in runs), strict=True)))

    def tokens(self, method: str) -> float | None:
        cost = self.cost(method)
        return None if cost is None else cost.sampled_tokens + cost.demonstration_tokens

    def cost_ratio(self, candidate: str, baseline: str) -> float | None:
        ours, theirs = self.tokens(candidate), self.tokens(baseline)
        return ours / theirs if ours and theirs else None

    def other_differences(self, ours: str, theirs: str) -> Differences:
        return other_differences(self.runs[ours], self.runs[theirs])

    def logged(self, method: str, metric: str) -> list[list[float]]:
        """The values of each seed that has any, in order."""
        of_runs = ([row[metric] for row in rows_with(run, metric)] for run in self.runs[method])
        return [values for values in of_runs if values]

    def metrics_under(self, prefix: str) -> list[str]:
        return [name for name in self._metrics if name.startswith(prefix)]

    def risk_bands(self) -> dict[str, str]:
        """The metric of off-policy risk for each band of levels, from the lowest."""
        found = (
            re.search(r"(\d{1,9})(-\d{1,9})?$", m) for m in self.metrics_under("off_policy_risk/")
        )
        return {b[0]: b.string for b in sorted(filter(None, found), key=lambda b: int(b[1]))}

    @cached_property
    def _metrics(self) -> dict[str, None]:
        return {name: None for run in self.all_runs for row in run.metrics for name in row}

    @cached_property
    def retention(self) -> dict[Ability, dict[str, Scores]]:
        return retention_scores(self.runs)

    @cached_property
    def collapse(self) -> dict[str, CollapseCheck]:
        checks = {
            name: check_collapse([r.folder for r in runs]) for name, runs in self.runs.items()
        }
        return {name: check for name, check in checks.items() if check}


def rows_with(run: StoredRun, metric: str) -> list[dict[str, float]]:
    """Those with a value that can be drawn."""
    return [row for row in run.metrics if metric in row and abs(row[metric]) <= _LARGEST_DRAWN]
