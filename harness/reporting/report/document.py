"""What a report says, apart from any format. All text is plain."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.reporting.report.styles import Style
from harness.reporting.table import Record, Table

ABSENT = "\N{EN DASH}"


@dataclass(frozen=True)
class Exhibit:
    """A table with its caption, and the unrounded figures behind it."""

    name: str
    caption: str
    table: Table
    records: Sequence[Record]


class Point(NamedTuple):
    x: float | str
    """Text is a category."""
    y: float
    low: float | None = None
    high: float | None = None
    n: int | None = None
    """The tasks, seeds or groups behind it."""


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    series: Mapping[str, Sequence[Point]]
    zero_line: bool = False
    order: Sequence[str] = ()
    """Of the categories, where the first series may lack some."""
    breaks: Sequence[float] = ()
    """Where on x one stage of training ends."""

    @property
    def categories(self) -> list[str]:
        places = (point.x for points in self.series.values() for point in points)
        return list(dict.fromkeys([*self.order, *(x for x in places if isinstance(x, str))]))


@dataclass(frozen=True)
class Chart:
    name: str
    caption: str
    panels: Sequence[Panel]
    sideways: bool = False
    """The categories run down the page, and the panels share them."""
    of_methods: bool = True
    """Whether the series are methods. If not, each panel has its own legend."""

    @property
    def has_row_per_series(self) -> bool:
        """Then the rows name the series, and there is no legend."""
        return self.sideways and all(p.categories == list(p.series) for p in self.panels)

    @property
    def records(self) -> list[Record]:
        return [
            {"panel": panel.title, "x_axis": panel.x_label, "y_axis": panel.y_label, "series": name}
            | point._asdict()
            for panel in self.panels
            for name, points in panel.series.items()
            for point in points
        ]


class Listing(NamedTuple):
    lines: Sequence[str]
    folded_as: str = ""
    """A folded listing is on the page only."""


type Block = str | Exhibit | Chart | Listing


class Section(NamedTuple):
    title: str
    level: int
    blocks: Sequence[Block]


class Document(NamedTuple):
    title: str
    sections: Sequence[Section]
    styles: Mapping[str, Style]
    """By method."""

    def blocks(self) -> Iterator[Block]:
        return (block for section in self.sections for block in section.blocks)


def words(name: str) -> str:
    spaced = name.replace("_", " ")
    return spaced[:1].upper() + spaced[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
