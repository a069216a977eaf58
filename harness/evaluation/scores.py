"""`scores.csv`: one row for each evaluated episode."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.core.errors import HarnessError
from harness.core.files import write_text
from harness.core.run_folder import RunFolder
from harness.core.types import Episode, StopReason

REQUIRED = ("method", "env", "split", "seed", "task_id", "sample", "success")
MAX_BYTES = 2**30
_SUCCESS = {"1": 1, "1.0": 1, "1,0": 1, "true": 1, "0": 0, "0.0": 0, "0,0": 0, "false": 0}


@dataclass(frozen=True)
class Scores:
    """A complete grid of one method's results."""

    method: str
    env: str
    split: str
    protocol: str
    """Empty in a file from another tool."""
    tasks: list[str]
    kinds: list[str]
    success: NDArray[np.float64]
    """[seeds, tasks, samples]"""
    score: NDArray[np.float64] | None
    """The benchmark's partial score, in the same shape, where it has one."""
    scenarios: list[str]
    """Of each task; empty where tasks have none."""
    cut_short: int
    """Episodes that a limit on tokens ended."""


def write_scores(
    path: Path, labels: Mapping[str, object], episodes: Sequence[Episode], samples: int
) -> None:
    """`episodes` go task by task; `labels` are the columns that every row shares."""
    rows = [
        {
            **labels,
            "task_id": episode.task.id,
            "sample": index % samples,
            "success": int(episode.success),
            "task_type": episode.task.kind,
            "turns": len(episode.turns),
            "sampled_tokens": len(episode.sampled) + episode.remote_tokens,
            "stop": episode.stop,
            **({} if episode.score is None else {"score": episode.score}),
            **({"scenario": episode.task.scenario} if episode.task.scenario else {}),
            **({"apps": " ".join(episode.task.apps)} if episode.task.apps else {}),
            **episode.task.measures,
        }
        for index, episode in enumerate(episodes)
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list({column: None for row in rows for column in row}))
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def read_scores(source: Path) -> Scores:
    """From a run folder, or from such a file by any tool."""
    path = RunFolder(source).scores if source.is_dir() else source
    shared: dict[str, str] = {}
    cells: dict[tuple[str, str, str], int] = {}
    partial: dict[tuple[str, str, str], float] = {}
    kinds: dict[str, str] = {}
    scenarios: dict[str, str] = {}
    cut_short = 0
    for line, row in _rows(path):
        for column in ("method", "env", "split", "protocol"):
            value = row.get(column, "")
            if shared.setdefault(column, value) != value:
                raise HarnessError(
                    f"{path}, line {line}: {column} is {value!r} after {shared[column]!r}. "
                    f"Give one {column} to a file."
                )
        cell = (row["seed"], row["task_id"], row["sample"])
        if cell in cells:
            raise HarnessError(f"{path}, line {line}: a second row for {_name(cell)}.")
        if row["success"].lower() not in _SUCCESS:
            raise HarnessError(f"{path}, line {line}: success is {row['success']!r}, not 0 or 1.")
        cells[cell] = _SUCCESS[row["success"].lower()]
        kinds[row["task_id"]] = row.get("task_type", "")
        scenarios[row["task_id"]] = row.get("scenario", "")
        if row.get("score") and row.get("stop"):  # another tool's column may mean anything
            partial[cell] = _number(row["score"], f"{path}, line {line}")
        cut_short += row.get("stop") in (StopReason.TOKEN_LIMIT, StopReason.CONTEXT_LIMIT)
    if not cells:
        raise HarnessError(f"{path} has no scores.")

    seeds, tasks, samples = (sorted(set(axis)) for axis in zip(*cells, strict=True))
    try:
        grid = [[[cells[seed, task, n] for n in samples] for task in tasks] for seed in seeds]
    except KeyError as error:
        raise HarnessError(f"{path} is incomplete: it lacks {_name(error.args[0])}.") from error
    score = [[[partial.get((s, t, n), 0) for n in samples] for t in tasks] for s in seeds]
    return Scores(
        **shared,
        tasks=tasks,
        kinds=[kinds[t] for t in tasks],
        success=np.array(grid, dtype=float),
        score=np.array(score, dtype=float) if partial else None,
        scenarios=[scenarios[t] for t in tasks] if all(scenarios.values()) else [],
        cut_short=cut_short,
    )


def _number(text: str, where: str) -> float:
    with suppress(ValueError):
        if -100 <= (number := float(text.replace(",", "."))) <= 100:
            return number
    raise HarnessError(f"{where}: score is {text!r}, not a number from -100 to 100.")


def _name(cell: tuple[str, str, str]) -> str:
    return "seed {}, task {}, sample {}".format(*cell)


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Rows with their line numbers, past any title lines and empty rows."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise HarnessError(f"{path} is over the limit of 1 GiB for a score file.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            header_line, delimiter, columns = _header(path, file)
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                line = header_line + reader.line_num
                row = dict(zip(columns, map(str.strip, cells), strict=False))
                if not any(row.values()):
                    continue
                if any(cells[len(columns) :]):
                    raise HarnessError(f"{path}, line {line}: more values than columns.")
                if empty := [column for column in REQUIRED if not row.get(column)]:
                    raise HarnessError(f"{path}, line {line}: no value for {empty[0]}.")
                yield line, row
    except (OSError, UnicodeError, csv.Error) as error:
        raise HarnessError(f"Cannot read {path} as UTF-8 CSV: {error}") from error


def _header(path: Path, lines: Iterator[str]) -> tuple[int, str, list[str]]:
    missing = list(REQUIRED)
    for number, line in zip(range(1, 21), lines, strict=False):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            columns = [cell.strip().lower().replace(" ", "_") for cell in cells]
            lacking = [column for column in REQUIRED if column not in columns]
            if not lacking:
                if twice := [column for column in REQUIRED if columns.count(column) > 1]:
                    raise HarnessError(f"{path} has two columns named {twice[0]}.")
                return number, delimiter, columns
            missing = min(missing, lacking, key=len)
    raise HarnessError(f"{path} lacks these columns: {', '.join(missing)}.")
