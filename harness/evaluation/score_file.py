"""`scores.csv`: one row for each evaluated episode."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np

from harness.core.bounded import Limits
from harness.core.csv_text import csv_text, restored
from harness.core.errors import HarnessError
from harness.core.files import write_text
from harness.core.rows import csv_rows
from harness.core.types import SCORE_COLUMNS, Episode, StopReason, Task
from harness.evaluation.scores import Scores, natural_order

REQUIRED = ("method", "env", "split", "seed", "task_id", "sample", "success")
LIMITS = Limits("a score file", mib=1024, line_mib=1)
MAX_TURNS = 1_000_000
_NAMED = re.compile(r"(?s)(.*) name=(\S+?)(\(changed\))?")
_UNNAMED = re.compile(r"tasks=\S+ turns=\S+ reply=\S+ context=\S+ temperature=\S+ prompts=")
"""Ours, from when `nano` was the only protocol."""
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_GROUP_SPACE = re.compile(r"(?<=\d)\s(?=\d{3}\b)")
_SWAPPED = str.maketrans(",.", ".,")
_SUCCESS = {"1": 1, "1.0": 1, "1,0": 1, "true": 1, "0": 0, "0.0": 0, "0,0": 0, "false": 0}


def score_row(episode: Episode, sample: int) -> dict[str, object]:
    """The columns that differ between episodes."""
    return {
        "task_id": episode.task.id,
        "sample": sample,
        "success": int(episode.success),
        "task_type": episode.task.kind,
        "turns": len(episode.turns),
        "invalid_actions": episode.invalid_actions,
        "sampled_tokens": len(episode.sampled) + episode.remote_tokens,
        "stop": episode.stop,
        **({} if episode.score is None else {"score": episode.score}),
        **({"scenario": episode.task.scenario} if episode.task.scenario else {}),
        **({"apps": " ".join(episode.task.apps)} if episode.task.apps else {}),
        **episode.task.measures,
    }


def name_term(name: str, changed: bool) -> str:
    """The last word of the `protocol` column. The others say what may be compared."""
    return f"name={'_'.join(name.split())}{'(changed)' * changed}"


def write_scores(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    write_text(path, csv_text(rows))


def read_scores(path: Path) -> list[Scores]:
    """A grid for each method, environment, split, model and protocol in a file by any tool."""
    grids: defaultdict[tuple[str, ...], _Rows] = defaultdict(_Rows)
    for line, row in csv_rows(path, LIMITS, REQUIRED):
        where = row["env"].lower(), row["split"].lower()
        key = (row["method"], *where, row.get("model", ""), row.get("protocol", ""))
        try:
            grids[key].add(row)
        except HarnessError as error:
            raise HarnessError(f"{path}, line {line}: {error}") from None
    if not grids:
        raise HarnessError(f"{path} has no scores.")
    return [rows.finish(path, *map(restored, key)) for key, rows in grids.items()]


class _Rows:
    """The rows of one grid."""

    def __init__(self) -> None:
        self._cells: dict[tuple[str, str, str], tuple[float, ...]] = {}
        self._first_rows: dict[str, dict[str, str]] = {}
        self._measures: set[str] = set()
        self._cut_short = 0

    def add(self, row: dict[str, str]) -> None:
        cell = (row["seed"], task_id := restored(row["task_id"]), row["sample"])
        if cell in self._cells:
            raise HarnessError(f"a second row for {_name(cell)}.")
        if (success := _SUCCESS.get(row["success"].lower())) is None:
            raise HarnessError(f"success is {row['success']!r}, not 0 or 1.")
        score = math.nan
        if row.get("score") and row.get("stop"):  # another tool's column may mean anything
            score = _number(row["score"], decimal_comma=True)  # it is never in thousands
            if not -100 <= score <= 100:
                raise HarnessError(f"score is {row['score']!r}, not a number from -100 to 100.")
        turns, invalid = _count(row, "turns"), _count(row, "invalid_actions")
        if not self._cells:
            self._measures = row.keys() - SCORE_COLUMNS
        self._cells[cell] = success, score, turns, invalid
        self._cut_short += row.get("stop") in (StopReason.TOKEN_LIMIT, StopReason.CONTEXT_LIMIT)
        # A column that varies within a task is a fact about episodes, not a measure of the task.
        first = self._first_rows.setdefault(task_id, row)
        self._measures -= {name for name in self._measures if row.get(name) != first.get(name)}

    def finish(
        self, path: Path, method: str, env: str, split: str, model: str, protocol: str
    ) -> Scores:
        ids = sorted(self._first_rows)
        seeds, samples = (sorted({c[n] for c in self._cells}, key=natural_order) for n in (0, 2))
        incomplete = f"{path} is incomplete: {method} on {env}"
        try:
            cells = [self._cells[cell] for cell in product(seeds, ids, samples)]
        except KeyError as error:
            found = f"Its seeds are {seeds[-8:]}, and its samples {samples[-8:]}."
            raise HarnessError(f"{incomplete} lacks {_name(error.args[0])}. {found}") from None
        if (stated := re.match(r"tasks=(\d{1,9})/", protocol)) and int(stated[1]) != len(ids):
            raise HarnessError(f"{incomplete} has {len(ids)} of its protocol's {stated[1]} tasks.")
        success, score, turns, invalid = np.array(cells).T.reshape(4, len(seeds), len(ids), -1)
        protocol, name = _without_name(protocol)
        rows = self._first_rows.values()
        commas = {
            m: any(_has_decimal_comma(row.get(m, "")) for row in rows) for m in self._measures
        }
        return Scores(
            *(method, env, split, model, protocol, seeds),
            tasks=[self._task(task_id, env, split, commas) for task_id in ids],
            success=success,
            score=None if np.isnan(score).all() else np.nan_to_num(score),
            turns=None if np.isnan(turns).any() else turns,
            cut_short=self._cut_short,
            invalid_actions=None if np.isnan(invalid).any() else invalid,
            protocol_name=name,
        )

    def _task(self, task_id: str, env: str, split: str, commas: Mapping[str, bool]) -> Task:
        """`commas` says of each measure whether its column has decimal commas."""
        row = {column: restored(cell) for column, cell in self._first_rows[task_id].items()}
        numbers = {name: _number(row.get(name, ""), commas[name]) for name in sorted(commas)}
        measures = {name: value for name, value in numbers.items() if not math.isnan(value)}
        # Other tools have no such column, but AppWorld's ids are SCENARIO_N.
        implied = task_id.rpartition("_")[0] if env.startswith("appworld") else ""
        scenario, apps = row.get("scenario") or implied, tuple(row.get("apps", "").split())
        return Task(task_id, split, row.get("task_type", ""), measures, scenario, apps)


def _without_name(protocol: str) -> tuple[str, str]:
    if named := _NAMED.fullmatch(protocol):
        return named[1], named[2] + " (changed)" * bool(named[3])
    return protocol, "nano" if _UNNAMED.match(protocol) else ""


def _count(row: Mapping[str, str], column: str) -> float:
    if not row.get(column):
        return math.nan
    if (count := _number(row[column], _has_decimal_comma(row[column]))) < 0 or count > MAX_TURNS:
        raise HarnessError(f"{column} is {row[column]!r}, not a number from 0 to {MAX_TURNS:,}.")
    return count


def _has_decimal_comma(text: str) -> bool:
    """Whether it is a number only if read so: 1,5 is, and 1,234 is not."""
    return math.isnan(_number(text, False)) and not math.isnan(_number(text, True))


def _number(text: str, decimal_comma: bool) -> float:
    text = _GROUP_SPACE.sub("", text)
    if decimal_comma and "," in text:
        text = text.translate(_SWAPPED)
    with suppress(ValueError):
        plain = text.replace(",", "") if "," in text and _THOUSANDS.fullmatch(text) else text
        if math.isfinite(number := float(plain)):
            return number
    return math.nan


def _name(cell: tuple[str, str, str]) -> str:
    return "seed {}, task {}, sample {}".format(*cell)
