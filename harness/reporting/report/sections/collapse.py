"""Predicted against observed collapse."""

from collections.abc import Iterator

from harness.evaluation.collapse_intervals import Interval
from harness.reporting.report.document import Block, Exhibit
from harness.reporting.report.study import Study
from harness.reporting.table import Column, Record, Table


def predictions(study: Study) -> Iterator[Block]:
    rows, records = [], []
    for method, check in study.collapse.items():
        for row in check.predictions:
            if row.given_all_fail and row.rewards == "binary":  # always 100%
                continue
            figures = {
                "predicted": row.predicted,
                "observed": row.observed,
                "difference": row.difference,
            }
            rewards = row.rewards + ", all fail" * row.given_all_fail
            verdict = "agrees" if row.agrees else "disagrees"
            shown = [_percent(row.predicted), _percent(row.observed), _percent(row.difference, "+")]
            rows.append(
                [method, rewards, str(check.group_size), f"{row.groups:,}", *shown, verdict]
            )
            record: Record = {
                "method": method,
                "rewards": row.rewards,
                "given_all_fail": row.given_all_fail,
                "group_size": check.group_size,
                "groups": row.groups,
                **{
                    name + suffix: 100 * value
                    for name, figure in figures.items()
                    for suffix, value in zip(("", "_low", "_high"), figure, strict=True)
                },
                "verdict": verdict,
            }
            records.append(record)
    if rows:
        columns = [
            *(Column(title, numeric=False) for title in ("Method", "Rewards")),
            *map(Column, ("G", "Groups", "Predicted", "Observed", "Difference")),
            Column("Verdict", numeric=False),
        ]
        caption = (
            "How often G unguided solver rollouts of a task get equal rewards (%), over all steps "
            "and seeds. Collapse is counted in one part of each stored group and predicted from "
            "the rest. Each interval is 95% on its own, with the group as the unit."
        )
        yield Exhibit("collapse", caption, Table(columns, rows), records)


def _percent(share: Interval, sign: str = "") -> str:
    value, low, high = (f"{100 * figure:{sign}.1f}" for figure in share)
    return f"{value} ({low} to {high})"
