"""A table, and its form as Markdown, in which text stays text."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote

from harness.evaluation.statistics import Difference, Rate

type Record = Mapping[str, object]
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
    links: Mapping[tuple[int, int], str] = field(default_factory=dict)
    """Relative paths, shown in Markdown only."""

    def markdown(self) -> str:
        titles = [markdown_text(column.title) for column in self.columns]
        rule = ["--:" if column.numeric else "---" for column in self.columns]
        rows = [[markdown_text(cell) for cell in row] for row in self.rows]
        for row, column in self.bold:
            rows[row][column] = f"**{rows[row][column]}**"
        for (row, column), path in self.links.items():
            rows[row][column] = f"[{rows[row][column]}]({quote(path)})"
        return "\n".join(f"| {' | '.join(cells)} |" for cells in [titles, rule, *rows])


def markdown_text(text: str) -> str:
    """An underscore inside a word is no markup, so names stay readable."""
    special = r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))


def interval(estimate: Rate | Difference) -> str:
    sign = "+" if isinstance(estimate, Difference) else ""
    return f"{estimate.ci_low:{sign}.1f} to {estimate.ci_high:{sign}.1f}"
