"""What a run folder says of its own making. Reading it executes nothing that it names."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from harness.core.run_folder import RunFolder
from harness.core.seeds import digest

LIBRARIES = ("torch", "transformers", "peft", "vllm")
_INCIDENTAL = re.compile(
    r"start_from|data\.(actions|demonstrations)"  # their content is hashed
    r"|.*\.(key_variable|retries)|endpoint\.timeout|agent\.concurrency|ranks|learner\.shard"
    r"|protocol_changed|sampler\.cache_gib|rollout\..*"  # each stage has its own rollouts
    r"|sampler\.(memory_share|tensor_parallel|replicas|urls\.\d+|timeout)"
)
IMPLIED: dict[str, object] = {
    "protocol": "nano",
    "agent.strict": True,
    "agent.stop_after_action": False,
    "agent.history": "chat",
    "agent.window": None,
    "agent.keep_reasoning": True,
    "agent.admissible": False,
    "agent.examples": 0,
    "agent.examples_by_type": False,
    "agent.cut_off": "episode",
    "agent.max_unreadable": 0,
    "agent.max_invalid": 0,
    "agent.score": "last",
    "eval.top_p": 1.0,
    "eval.top_k": 0,
    "learner.imitation_learning_rate": None,
    "learner.warmup_steps": 0,
    "learner.decay": 0,
}
"""What a manifest that lacks these settings ran with. A run's name does not depend on them."""
_UNRECORDED_VARIANTS = {
    "fixed_ratio": "level",
    "always_on": "guide",
    "no_mixed_policy": "mixed_policy",
    "noise_10": "noise",
    "noise_20": "noise",
    "released": "probes max_rounds lowest_level merge dual_clip",
    "no_subtasks": "proposer",
    "one_shot": "proposer",
    "binary_reward": "subtask_reward",
    "frozen_proposer": "train_proposer",
    "capped": "bonus_cap",
    "shuffled_rewards": "shuffle_rewards",
}
"""What each variant set, in a manifest that does not say."""
_START = re.compile(r" --start-from ('[^']*'|\S+?)(?:/adapter|/stages/\d+)?(?= |$)")
_NOT_OF_RECIPE = re.compile(
    r"(origin\.)*(seed|method|env|model|profile|device|eval\..*|stages\.\d+\.(method|label)"
    r"|hashes\.(adapter|tasks)|protocol|prompts\..*)"
)


class Cost(NamedTuple):
    """Of training. Evaluation is not counted."""

    steps: float = 0
    episodes: float = 0
    sampled_tokens: float = 0
    demonstration_tokens: float = 0
    seconds: float = 0

    @classmethod
    def at(cls, row: Mapping[str, float]) -> "Cost":
        """Up to a row of metrics."""
        return cls(row.get("step", 0), *(row.get(f"cost/{name}", 0) for name in cls._fields[1:]))

    def plus(self, other: "Cost") -> "Cost":
        return Cost(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))

    def __str__(self) -> str:
        steps = "step" if self.steps == 1 else "steps"
        units = (steps, "episodes", "sampled tokens", "demonstration tokens", "s")
        return ", ".join(f"{n:,.0f} {unit}" for n, unit in zip(self, units, strict=True) if n)


class StoredRun:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.manifest = folder.read_manifest()
        self.origin: Mapping[str, Any] = self.manifest.get("origin") or {}
        """Of the run whose adapter this one started from or evaluated."""

    @cached_property
    def metrics(self) -> list[dict[str, float]]:
        """One row a step, with this run's own cost so far."""
        return self.folder.read_metrics()

    @property
    def inherited_cost(self) -> Cost:
        return Cost(**self.origin.get("cost", {}))

    @property
    def cost(self) -> Cost:
        """Of the final policy, with that of the run that it started from."""
        return self.inherited_cost.plus(Cost.at(self.metrics[-1] if self.metrics else {}))

    @property
    def commands(self) -> list[str]:
        """What makes the run again, in order. Each writes where the next one starts from."""
        commands = [*self.origin.get("commands", []), *filter(None, [self.manifest.get("command")])]
        for number, following in enumerate(commands[1:]):
            if (start := _START.search(following)) and " --out " not in commands[number]:
                commands[number] += f" --out {start[1]}"
        return commands

    @property
    def code(self) -> str:
        """The harness's commit, or else the hash of its source."""
        versions = self.manifest.get("versions", {})
        every = [*self.manifest.get("earlier_code", []), code_of(self.manifest) | versions]
        return " then ".join(
            code.get("commit") or f"source {code.get('the harness') or 'unknown'}" for code in every
        )

    @property
    def variant_settings(self) -> list[str]:
        """Those that its label stands for."""
        names = re.findall(r":(\w+)", self.manifest["label"])
        implied = [key for name in names for key in _UNRECORDED_VARIANTS.get(name, "").split()]
        return list(self.manifest.get("variant_settings", implied))

    @cached_property
    def recipe(self) -> dict[str, object]:
        """The settings that runs must share to be seeds of one experiment."""
        settings = essentials(self.manifest) | flatten(self.origin.get("recipe", {}), "origin.")
        # A class from a notebook gets a new hash in every run.
        live = "live:" in f"{settings.get('method')} {settings.get('env')}"
        return {
            key: value
            for key, value in settings.items()
            if not _NOT_OF_RECIPE.fullmatch(key) and not (live and "hashes.code." in key)
        }


def code_of(manifest: Mapping[str, Any]) -> dict[str, object]:
    """The hash or version of each body of code that decides a result."""
    versions, hashes = manifest.get("versions", {}), manifest["hashes"]
    return (
        {"the harness": versions.get("source")}
        | {name: versions[name] for name in LIBRARIES if name in versions}
        | {key.removeprefix("code."): hashes[key] for key in hashes if key.startswith("code.")}
    )


def identity(manifest: Mapping[str, Any]) -> str:
    """Of a run's settings and inputs. A leaderboard's folders are named by it."""
    stated = essentials(manifest).items()
    return digest({k: v for k, v in stated if k not in IMPLIED or v != IMPLIED[k]})[:6]


def essentials(manifest: Mapping[str, Any]) -> dict[str, object]:
    """All that can change a result, by dotted keys."""
    flat = flatten(manifest["config"] | {"hashes": manifest["hashes"]})
    flat |= {key: value for key, value in IMPLIED.items() if key not in flat}
    return {
        key: value
        for key, value in flat.items()
        if not _INCIDENTAL.fullmatch(key) and not (key.startswith("prompts.") and value is None)
    }


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in table.items():
        if isinstance(value, list):
            value = {str(number): part for number, part in enumerate(value, start=1)}
        nested = isinstance(value, dict)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat
