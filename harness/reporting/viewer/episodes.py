"""Finds a run's episodes by reading one file at a time, and only as far as a page needs."""

import time
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from harness.core.errors import HarnessError
from harness.core.run_folder import RunFolder
from harness.core.types import StopReason

PAGE = 50
SEARCH_SECONDS = 0.3
"""A search then answers with what it has and where to go on, so that the page can show both."""
CACHED_FILES = 16


class Row(NamedTuple):
    """An episode without its text."""

    file: str
    line: int
    task_id: str
    description: str
    """Of the task proposed or posed; empty for a benchmark's own."""
    role: str
    outcome: str
    stop: str
    rejection: str | None
    reward: float | None
    guided: bool
    turns: int


class Place(BaseModel):
    file: str = ""
    line: int = Field(0, ge=0, lt=2**31)


class Search(Place):
    """Filters, and the place to start from. An empty filter lets everything through."""

    source: Literal["", "train", "eval-base", "eval-final"] = ""
    step: int | None = None
    role: str = ""
    outcome: str = ""
    """Or a reason for stopping."""
    task: str = ""
    guided: bool | None = None
    limit: int = Field(PAGE, ge=1, le=PAGE)

    def reads(self, file: str) -> bool:
        return file.startswith(self.source) and (
            self.step is None or file == f"train-{self.step:06}"
        )

    def matches(self, row: Row) -> bool:
        return (
            self.role in ("", row.role)
            and self.outcome in ("", row.outcome, row.stop)
            and self.guided in (None, row.guided)
            and self.task.casefold() in f"{row.task_id}\n{row.description}".casefold()
        )


class Episodes:
    """Files are named without their suffix, as `train-000001`."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._manifest = folder.read_manifest()
        self._summarised = lru_cache(CACHED_FILES)(self._summarise)

    def overview(self) -> dict[str, object]:
        config = self._manifest["config"]
        return {
            "label": self._manifest["label"],
            **{name: config.get(name) for name in ("env", "model", "seed")},
            "steps": len(self._folder.record_labels("train")),
            "stops": [stop for stop in StopReason if stop is not StopReason.SUCCESS],
            "page": PAGE,
        }

    def search(self, search: Search) -> dict[str, object]:
        """`next` is where to go on from, or None at the end of the run."""
        files = self._files()
        if search.file:
            files = files[files.index(self._known(search.file)) :]
        found: list[dict[str, object]] = []
        deadline = time.monotonic() + SEARCH_SECONDS
        for number, file in enumerate(filter(search.reads, files)):
            if number and time.monotonic() > deadline:
                return {"rows": found, "next": {"file": file, "line": 0}}
            first = search.line if file == search.file else 0
            for row in filter(search.matches, self._rows(file)[first:]):
                if len(found) == search.limit:
                    return {"rows": found, "next": {"file": file, "line": row.line}}
                found.append(row._asdict())
        return {"rows": found, "next": None}

    def episode(self, place: Place) -> dict[str, object]:
        """With the proposal that it made or tried. Equal descriptions in a scene give several."""
        rows = self._rows(self._known(place.file))
        if place.line >= len(rows):
            raise HarnessError(f"{place.file} holds only {len(rows)} episodes.")
        row = rows[place.line]
        record = next(islice(self._records(place.file), place.line, None))
        proposals = self._proposals(place.file, rows)
        if row.role == "proposer":
            related = [line for line in proposals if line == row.line]
        else:
            related = [
                line
                for line, proposal in proposals.items()
                if proposal["solver_success"] is not None
                and (proposal["scene"], proposal["description"]) == (row.task_id, row.description)
            ]
        return row._asdict() | {
            "opening": record["opening"],
            "transcript": record["turns"],
            "plan": record.get("plan", []),
            "proposals": [proposals[line] | {"line": line} for line in related],
        }

    def _files(self) -> list[str]:
        """Listed anew each time, since the run may be in progress."""
        labels = self._folder.record_labels
        files = [f"{kind}-{label}" for kind in ("eval", "train") for label in labels(kind)]
        return sorted(files, key=lambda file: file == "eval-final")

    def _known(self, file: str) -> str:
        if file not in self._files():
            raise HarnessError(f"This run has no episodes named {file!r}.")
        return file

    def _rows(self, file: str) -> list[Row]:
        # A resumed run writes an unfinished step's files again.
        return self._summarised(file, self._path(file).stat().st_mtime_ns)

    def _summarise(self, file: str, _modified: int) -> list[Row]:
        rows = [_row(file, number, record) for number, record in enumerate(self._records(file))]
        for line, proposal in self._proposals(file, rows).items():
            rows[line] = rows[line]._replace(
                description=proposal["description"],
                outcome="rejected" if proposal["rejection"] else "accepted",
                rejection=proposal["rejection"],
            )
        return rows

    def _proposals(self, file: str, rows: list[Row]) -> dict[int, dict[str, Any]]:
        """By the line of the episode that made each: a step stores both in the same order."""
        made = [row for row in rows if row.role == "proposer"]
        name = file.replace("train", "proposals")
        if not (made and self._path(name).exists()):
            return {}
        pairs = zip(made, self._records(name), strict=False)
        return {row.line: record for row, record in pairs if record.get("scene") == row.task_id}

    def _records(self, file: str) -> Iterator[dict[str, Any]]:
        return self._folder.each_record(*file.split("-", 1))

    def _path(self, file: str) -> Path:
        return self._folder.episodes / f"{file}.jsonl.gz"


def _row(file: str, line: int, record: dict[str, Any]) -> Row:
    return Row(
        file,
        line,
        record["task_id"],
        description=record.get("goal") or "",
        role=record.get("adapter", "solver"),
        outcome="success" if record["stop"] == StopReason.SUCCESS else "failure",
        stop=record["stop"],
        rejection=None,
        reward=record.get("reward"),
        guided=bool(record.get("plan")),
        turns=len(record["turns"]),
    )
