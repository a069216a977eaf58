"""Where everything in a run folder is, and how its records are stored."""

import gzip
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError
from harness.core.files import atomic

FORMAT_VERSION = 1


class RunFolder:
    def __init__(self, path: Path, *, compressed: bool = False) -> None:
        self.path = path
        self.manifest = path / "manifest.json"
        self.metrics = path / "metrics.jsonl"
        # A leaderboard keeps its scores compressed.
        suffix = ".csv.gz" if compressed or (path / "scores.csv.gz").exists() else ".csv"
        self.scores = path / f"scores{suffix}"
        self.base_scores = path / f"base_scores{suffix}"
        self.adapter = path / "adapter"
        self.stages = path / "stages"
        self.checkpoints = path / "checkpoints"
        self.episodes = path / "episodes"
        self.faults = path / "faults.jsonl"
        self.replies = path / "replies.sqlite"
        self.tensorboard = path / "tensorboard"
        self.report = path / "report" / "index.html"
        self.actions = path / "actions.jsonl"
        self.demonstrations = path / "demonstrations.jsonl"

    def stage(self, number: int) -> Path:
        """The solver's adapter at the end of a stage other than the last."""
        return self.stages / str(number)

    def records(self, kind: str, label: str) -> Path:
        return self.episodes / f"{kind}-{label}.jsonl.gz"

    def read_manifest(self) -> dict[str, Any]:
        try:
            manifest = dict(json.loads(self.manifest.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise HarnessError(f"{self.path} is not a run folder: {error}") from error
        if (version := manifest.get("format_version")) != FORMAT_VERSION:
            raise HarnessError(
                f"{self.manifest} has format version {version}, not {FORMAT_VERSION}."
            )
        if missing := sorted({"label", "config", "hashes"} - manifest.keys()):
            raise HarnessError(f"{self.manifest} lacks {missing[0]}.")
        return manifest

    def read_metrics(self) -> list[dict[str, float]]:
        lines = self.metrics.read_bytes().splitlines() if self.metrics.exists() else []
        return [json.loads(line) for line in lines]

    def write_records(self, kind: str, label: str, records: Iterable[Mapping[str, object]]) -> None:
        text = "".join(json.dumps(record) + "\n" for record in records)
        with atomic(self.records(kind, label)) as path:
            path.write_bytes(gzip.compress(text.encode(), compresslevel=3, mtime=0))

    def record_labels(self, kind: str) -> list[str]:
        names = sorted(path.name for path in self.episodes.glob(f"{kind}-*.jsonl.gz"))
        return [name.removeprefix(f"{kind}-").removesuffix(".jsonl.gz") for name in names]

    def read_records(self, kind: str, label: str) -> list[dict[str, Any]]:
        with gzip.open(self.records(kind, label)) as lines:
            return [json.loads(line) for line in lines]
