"""Writes `metrics.jsonl`, and the same figures for TensorBoard."""

import json
import os
import time
from collections.abc import Mapping
from io import BytesIO
from math import isfinite

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from harness.core.errors import HarnessError
from harness.core.files import write_text
from harness.core.run_folder import RunFolder
from harness.core.stored_forms import MetricsRow


class MetricsLog:
    def __init__(self, folder: RunFolder, rows: int, last_row: Mapping[str, float]) -> None:
        """Goes on from a checkpoint, which knows how many rows there were, and holds the last."""
        self._path = folder.metrics
        lines = self._path.read_bytes().splitlines() if self._path.exists() else []
        try:
            earlier = [MetricsRow.check(json.loads(lines[n]), self._path) for n in range(rows - 1)]
        except (ValueError, IndexError):
            raise HarnessError(f"{self._path} has lost some of its first {rows} rows.") from None
        kept = [*earlier, last_row] if rows else []
        write_text(self._path, "".join(map(_line, kept)))

        # Not SummaryWriter, which writes from a thread: a full disk's error must be raised here.
        folder.tensorboard.mkdir(exist_ok=True)
        for path in folder.tensorboard.glob("events.out.tfevents.*"):
            if path.name.removeprefix("events.out.tfevents.").isdecimal():  # others name a host
                path.unlink()
        self._board = folder.tensorboard / f"events.out.tfevents.{time.time_ns()}"
        self._plot(Event(file_version="brain.Event:2"), *map(_event, kept))

    def add(self, row: Mapping[str, float]) -> None:
        self._plot(_event(row))
        with self._path.open("a") as file:
            file.write(_line(row))
            file.flush()
            os.fsync(file.fileno())

    def _plot(self, *events: Event) -> None:
        records = BytesIO()
        for event in events:
            RecordWriter(records).write(event.SerializeToString())
        with self._board.open("ab") as file:
            file.write(records.getvalue())


def _line(row: Mapping[str, float]) -> str:
    """JSON has no NaN or infinity."""
    return json.dumps({name: value for name, value in row.items() if isfinite(value)}) + "\n"


def _event(row: Mapping[str, float]) -> Event:
    values = [Summary.Value(tag=name, simple_value=row[name]) for name in row if name != "step"]
    return Event(wall_time=time.time(), step=int(row["step"]), summary=Summary(value=values))
