"""Figures that others have published. They stand apart from all that the harness measures."""

import csv
from pathlib import Path
from typing import NamedTuple

from harness.reporting.table import Column, Table

NOTE = (
    "Published by others, with their own models, code and protocols. "
    "They were not measured here, and are not comparable with the figures above."
)


class Published(NamedTuple):
    env: str
    model: str
    what: str
    figure: str
    source: str


def published(env: str) -> list[Published]:
    """Only for an official benchmark, never for its `_lite`."""
    with Path(__file__).with_name("published.csv").open(encoding="utf-8", newline="") as file:
        return [Published(**row) for row in csv.DictReader(file) if row["env"] == env]


def published_table(figures: list[Published]) -> Table:
    titles = ("Model", "Result", "Published", "Source")
    columns = [Column(title, numeric=title == "Published") for title in titles]
    return Table(columns, [row[1:] for row in figures])
