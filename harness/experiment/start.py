"""An earlier run's adapter, as the policy to start from or to evaluate."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from harness.core.errors import HarnessError
from harness.core.run_folder import RunFolder
from harness.training.settings import LearnerSettings


class Start(NamedTuple):
    adapter: Path
    label: str
    """How it was trained, as far as is known."""
    model_hash: str | None


def find_start(path: Path, learner: LearnerSettings) -> Start:
    """From a run folder, one of its `stages/`, or any PEFT adapter of the learner's shape."""
    adapter = finished_adapter(RunFolder(path)) if RunFolder(path).manifest.exists() else path
    try:
        stored = dict(json.loads((adapter / "adapter_config.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        raise HarnessError(f"{path} is neither a trained run nor a PEFT adapter.") from None
    if (stored.get("r"), stored.get("lora_alpha")) != (learner.rank, learner.alpha):
        raise HarnessError(
            f"{adapter} needs --set learner.rank={stored.get('r')} "
            f"--set learner.alpha={stored.get('lora_alpha')}."
        )
    if scaled := [key for key in ("use_rslora", "alpha_pattern") if stored.get(key)]:
        raise HarnessError(f"{adapter} uses {scaled[0]}, which the learner does not have.")

    where = adapter.resolve()
    for run in map(RunFolder, where.parents[:2]):
        if run.manifest.exists() and (where == run.adapter or where.parent == run.stages):
            manifest = run.read_manifest()
            return Start(adapter, _label(manifest, where.name), manifest["hashes"]["model"])
    return Start(adapter, "adapter", None)


def _label(manifest: Mapping[str, Any], folder: str) -> str:
    if not folder.isdecimal():
        return str(manifest["label"])
    stages = [stage["label"] for stage in manifest["config"]["stages"][: int(folder)]]
    return "+".join(filter(None, [manifest["start_label"], *stages]))


def finished_adapter(run: RunFolder) -> Path:
    if not run.scores.exists():
        raise HarnessError(f"{run.path} has not finished. Repeat its command to resume it.")
    return run.adapter
