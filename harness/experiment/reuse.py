"""Takes from other runs what this one would only compute again: base scores and first stages."""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from harness.core.errors import HarnessError
from harness.core.files import atomic
from harness.core.plugins import short_name
from harness.core.run_folder import RunFolder
from harness.core.seeds import digest
from harness.core.stored_run import StoredRun, essentials
from harness.evaluation.score_file import read_scores
from harness.evaluation.scores import BASE
from harness.experiment.budget import Budget

# Keys are made by leaving out, so that a new setting prevents sharing unless it is listed here.
_SCHEDULE = r"method|steps|budget\..*|stage_shares.*|stages\..*|hashes\.code\..*"
_TRAINING = r"learner\..*|data\..*|eval\.curve_.*|hashes\.(actions|demonstrations|adapter)"


class SharedStages(NamedTuple):
    last: int
    metrics: list[dict[str, float]]


def base_key(manifest: Mapping[str, Any]) -> str:
    return _key(manifest, f"{_SCHEDULE}|{_TRAINING}")


def stage_keys(manifest: Mapping[str, Any]) -> list[str]:
    """Equal keys mean equal policies at the end of a stage."""
    config, keys = manifest["config"], [_key(manifest, _SCHEDULE)]
    stages, budget = config.get("stages", []), config.get("budget", {})
    whole = Budget.of(steps=config.get("steps"), **budget)
    parts = whole.divide([stage["share"] for stage in stages]) if stages else []
    for stage, part in zip(stages, parts, strict=True):
        code = manifest["hashes"].get(f"code.{short_name(stage['method'])}")
        ends = {measure: round(float(end), 6) for measure, (_, end) in part.bounds.items()}
        keys.append(digest([keys[-1], stage["method"], code, stage["settings"], ends]))
    return keys[1:]


def _key(manifest: Mapping[str, Any], left_out: str) -> str:
    kept = {k: v for k, v in essentials(manifest).items() if not re.fullmatch(left_out, k)}
    env_code = manifest["hashes"].get(f"code.{short_name(manifest['config']['env'])}")
    versions = {**manifest.get("versions", {}), "commit": None}
    return digest([kept, env_code, versions, manifest.get("earlier_code")])


class Donors:
    """The runs directly inside one folder."""

    def __init__(self, within: Path | None, folder: RunFolder, manifest: Mapping[str, Any]) -> None:
        # Nothing shows which model is behind an endpoint now.
        self._within = None if manifest["config"]["endpoint"]["url"] else within
        self._folder, self._manifest = folder, manifest

    def give_base_scores(self) -> bool:
        """Whether the run has them now."""
        scores, label = _base_scores(self._folder, self._manifest)
        for donor in self._runs() if not scores.exists() else ():
            theirs, their_label = _base_scores(donor.folder, donor.manifest)
            if theirs.exists() and base_key(donor.manifest) == base_key(self._manifest):
                read_scores(theirs)  # or their damage would become this run's
                _copy(
                    donor.folder.records("eval", their_label), self._folder.records("eval", label)
                )
                _copy(theirs, scores)
                break
        return scores.exists()

    def give_stages(self) -> SharedStages | None:
        """Their adapters and episodes. The run is still charged for them."""
        own, offers = stage_keys(self._manifest), []
        for donor in (donor for donor in self._runs() if donor.folder.scores.exists()):
            same = sum(a == b for a, b in zip(own, stage_keys(donor.manifest), strict=False))
            rows = [row for row in donor.metrics if row.get("stage", 0) <= same]
            if rows and rows[-1]["step"] and rows[-1].get("stage"):
                offers.append((donor, SharedStages(int(rows[-1]["stage"]), rows)))
        if not offers:
            return None
        donor, shared = max(offers, key=lambda offer: offer[1].last)
        for number in {int(row["stage"]) for row in shared.metrics if row.get("stage")}:
            adapter = donor.folder.stage(number)
            _copy(adapter if adapter.exists() else donor.folder.adapter, self._folder.stage(number))
        for row in shared.metrics:
            for path in donor.folder.episodes.glob(f"*-{int(row['step']):06}.jsonl.gz"):
                _copy(path, self._folder.episodes / path.name)
        return shared

    def _runs(self) -> Iterator[StoredRun]:
        for manifest in sorted(self._within.glob("*/manifest.json")) if self._within else ():
            folder = RunFolder(manifest.parent)
            if folder.record_labels("eval"):  # not a leaderboard's copy, nor collected data
                with suppress(HarnessError):
                    yield StoredRun(folder)


def _base_scores(folder: RunFolder, manifest: Mapping[str, Any]) -> tuple[Path, str]:
    """With the label of their transcripts."""
    return (folder.scores, "final") if manifest["label"] == BASE else (folder.base_scores, BASE)


def _copy(source: Path, destination: Path) -> None:
    with atomic(destination) as path:
        if source.is_dir():
            shutil.copytree(source, path)
            shutil.rmtree(destination, ignore_errors=True)
        else:
            shutil.copyfile(source, path)
