"""An earlier run's adapter, as the policy to start from or to evaluate."""

from pathlib import Path
from typing import Any, NamedTuple

from harness.core.errors import HarnessError
from harness.core.run_folder import RunFolder, read_json
from harness.core.stored_run import Cost, StoredRun
from harness.training.settings import LearnerSettings

_BASE_UNCHANGED = (None, True, False, "gaussian", "eva", "orthogonal")
"""Of PEFT's ways to begin an adapter. PiSSA, OLoRA, CorDA and LoftQ are not among them."""
_UNSUPPORTED = ("use_rslora", "alpha_pattern", "alora_invocation_tokens", "layer_replication")
"""The weights of these would load, and compute something else."""


class Start(NamedTuple):
    adapter: Path
    origin: dict[str, Any]
    """How it was trained, as far as is known: a label, and a run's cost, commands and recipe."""
    model_hash: str | None

    def require_model(self, name: str, weights: str) -> None:
        if self.model_hash not in (None, weights):
            raise HarnessError(f"{self.adapter} was trained on other weights than {name}'s.")


def find_start(path: Path, learner: LearnerSettings) -> Start:
    """From a run folder, one of its `stages/`, or any PEFT adapter of the learner's shape."""
    adapter = finished_adapter(RunFolder(path)) if RunFolder(path).manifest.exists() else path
    if not (adapter / "adapter_config.json").is_file():
        raise HarnessError(f"{path} is neither a trained run nor a PEFT adapter.")
    if not (adapter / "adapter_model.safetensors").is_file():
        raise HarnessError(f"{adapter} has no adapter_model.safetensors. A pickle is never loaded.")
    stored = read_json(adapter / "adapter_config.json")
    if (begun := stored.get("init_lora_weights")) not in _BASE_UNCHANGED:
        raise HarnessError(
            f"{adapter} began with init_lora_weights={begun!r}, which changes the base's weights. "
            "Save it again as plain LoRA, with PEFT's path_initial_model_for_weight_conversion."
        )
    if (stored.get("r"), stored.get("lora_alpha")) != (learner.rank, learner.alpha):
        raise HarnessError(
            f"{adapter} needs --set learner.rank={stored.get('r')} "
            f"--set learner.alpha={stored.get('lora_alpha')}."
        )
    if scaled := [key for key in _UNSUPPORTED if stored.get(key)]:
        raise HarnessError(f"{adapter} uses {scaled[0]}, which the learner does not have.")

    where = adapter.resolve()
    for run in map(RunFolder, where.parents[:2]):
        if run.manifest.exists() and (where == run.adapter or where.parent == run.stages):
            stored_run = StoredRun(run)
            model = stored_run.manifest["hashes"].get("model")
            return Start(adapter, _origin(stored_run, where.name), model)
    return Start(adapter, {"label": "adapter"}, None)


def _origin(run: StoredRun, folder: str) -> dict[str, Any]:
    label, cost = run.manifest["label"], run.cost
    if folder.isdecimal():
        stages = run.manifest["config"].get("stages", [])[: int(folder)]
        label = "+".join(filter(None, [run.origin.get("label"), *(s["label"] for s in stages)]))
        rows = [row for row in run.metrics if row.get("stage", 0) <= int(folder)]
        cost = run.inherited_cost.plus(Cost.at(rows[-1] if rows else {}))
    return {"label": label, "cost": cost._asdict(), "commands": run.commands, "recipe": run.recipe}


def finished_adapter(run: RunFolder) -> Path:
    if not run.scores.exists():
        raise HarnessError(f"{run.path} has not finished. Repeat its command to resume it.")
    return run.adapter
