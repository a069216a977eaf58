"""A table, and its forms as Markdown and CSV. Text stays text in each."""

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from harness.evaluation.formulas import inert
from harness.evaluation.statistics import Difference, Rate

Record: TypeAlias = Mapping[str, object]
"""A row of the CSV behind a table or a figure."""


class Column(NamedTuple):
    title: str
    numeric: bool = True


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    bold: Collection[tuple[int, int]] = ()
    """Cells, by row and column."""

    def markdown(self) -> str:
        titles = [markdown_text(column.title) for column in self.columns]
        rule = ["--:" if column.numeric else "---" for column in self.columns]
        rows = [[markdown_text(cell) for cell in row] for row in self.rows]
        for row, column in self.bold:
            rows[row][column] = f"**{rows[row][column]}**"
        return "\n".join(f"| {' | '.join(cells)} |" for cells in [titles, rule, *rows])


def markdown_text(text: str) -> str:
    """An underscore inside a word is no markup, so names stay readable."""
    special = r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))


def interval(estimate: Rate | Difference) -> str:
    sign = "+" if isinstance(estimate, Difference) else ""
    return f"{estimate.ci_low:{sign}.1f} to {estimate.ci_high:{sign}.1f}"


def csv_text(records: Sequence[Record]) -> str:
    text = io.StringIO()
    columns = list({column: None for record in records for column in record})
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(inert, columns))
    writer.writerows([_cell(record.get(column)) for column in columns] for record in records)
    return text.getvalue()


def _cell(value: object) -> object:
    return round(value, 6) if isinstance(value, float) else inert(value)
