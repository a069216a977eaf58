"""Protocols as layers of settings: the presets, and users' files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError, unknown
from harness.core.plugins import short_name
from harness.core.settings import Settings
from harness.core.stored_run import flatten
from harness.envs.base import environment_type
from harness.evaluation.protocol import EvalSettings
from harness.experiment.layers import Layer, merge, overlaid, profile, read_file, validate
from harness.models.locate import NANO, is_nano
from harness.rollout.protocol import AgentSettings, PromptSettings
from harness.sampling.base import Sampling

PRESETS = Path(__file__).with_name("presets")
DEFAULT = "default"
THINKING_LIMITS = {"max_reply_tokens": 4096, "max_context": 40_960}
"""The least that a model which thinks is given, unless the user says otherwise."""
TABLES: dict[str, type[Settings]] = {
    "agent": AgentSettings,
    "prompts": PromptSettings,
    "eval": EvalSettings,
}
HELD = {
    "agent": set(AgentSettings.model_fields) - {"concurrency"},
    "prompts": set(PromptSettings.model_fields),
    "eval": set(Sampling._fields),
}
"""The settings that make a protocol. Its file may also give `eval.samples`."""


def presets() -> dict[str, dict[str, Any]]:
    return {name: read_file(path) for name, path in _preset_files().items()}


def _preset_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESETS.glob("*.toml"))}


def _is_file(name: str) -> bool:
    return name.lower().endswith(".toml")


def protocol_layer(name: str, env: str) -> dict[str, Any]:
    """A preset or a file, as it is for this environment."""
    path = Path(name).expanduser() if _is_file(name) else _preset_files().get(name)
    if path is None:
        hint = unknown("protocol", name, _preset_files())
        raise HarnessError(f"{hint} A file's name ends in .toml.")
    if not (table := read_file(path)):
        raise HarnessError(f"{path} is empty, so it is no protocol.")
    try:
        return _layer(table, env)
    except HarnessError as error:
        raise HarnessError(f"{path}: {error}") from None


def profile_for(chosen: Layer) -> dict[str, Any]:
    """Any model that `pretrain` made gets the settings of `nano`."""
    return profile({**chosen, "model": NANO} if is_nano(str(chosen.get("model"))) else chosen)


def under_protocol(defaults: Layer, chosen: Layer) -> dict[str, Any]:
    """The profile's settings with the protocol's over them."""
    run = {**defaults, **chosen}
    name = str(run.get("protocol") or (NANO if is_nano(str(run["model"])) else DEFAULT))
    protocol = protocol_layer(name, str(run["env"]))
    return merge(merge(defaults, protocol), _room_to_think(defaults, protocol, chosen)) | {
        "protocol": name
    }


def stored_protocol(stored: Layer, flags: Layer) -> tuple[Layer, Layer]:
    """From a run's settings: the protocol to evaluate it under, and what to choose over that."""
    own, name = held_values(stored), stored["protocol"]
    run = {key: stored[key] for key in ("profile", "model", "env", "protocol")}
    thinking = {"agent": {"thinking": True}} if own["agent"]["thinking"] else {}
    asked = merge(run | thinking, flags)

    def tables(chosen: Layer) -> dict[str, Any]:
        defaults = under_protocol(profile_for(chosen), chosen)
        return {key: defaults[key] for key in (*HELD, "protocol") if key in defaults}

    if flags.get("protocol"):
        return tables(asked), thinking
    if not _is_file(name):
        changes = departures(own, with_listing_settled(tables(run), run["env"]))
        return tables(asked), changes | {"protocol": name}
    if short_name(asked["env"]) != short_name(run["env"]):
        raise HarnessError(f"For another environment, pass --protocol {name} again.")
    # Not the file, which may have changed, and which a stranger's folder must not choose.
    kept = merge({"protocol_changed": stored["protocol_changed"]}, own)
    return kept, {"protocol": name, "agent": kept["agent"], "eval": kept["eval"]}


def with_listing_settled(settings: Layer, env: str) -> dict[str, Any]:
    """With `agent.admissible` true or false."""
    agent = settings.get("agent")
    if isinstance(agent, Mapping) and agent.get("admissible") == "auto":
        return merge(settings, {"agent": {"admissible": environment_type(env).lists_commands}})
    return dict(settings)


def _room_to_think(defaults: Layer, protocol: Layer, chosen: Layer) -> Layer:
    """Higher limits, to go over the protocol's where that was not written for thinking."""
    own, agent = protocol.get("agent", {}), merge(merge(defaults, protocol), chosen).get("agent")
    if not isinstance(agent, Mapping) or agent.get("thinking") is not True:
        return {}
    usual = validate(AgentSettings, merge(defaults.get("agent", {}), own), "agent")
    unsaid = [key for key in THINKING_LIMITS if not (own.get("thinking") and key in own)]
    return {"agent": {key: max(THINKING_LIMITS[key], getattr(usual, key)) for key in unsaid}}


def held_values(settings: Layer) -> dict[str, dict[str, Any]]:
    """Of those that make a protocol, with their defaults filled in."""
    tables = {name: validate(kind, settings.get(name, {}), name) for name, kind in TABLES.items()}
    return {name: table.model_dump(include=HELD[name]) for name, table in tables.items()}


def departures(settings: Layer, unchanged: Layer) -> dict[str, dict[str, Any]]:
    ours, theirs = held_values(settings), held_values(unchanged)
    return {
        name: {key: value for key, value in table.items() if value != theirs[name][key]}
        for name, table in ours.items()
    }


def _layer(table: dict[str, Any], env: str) -> dict[str, Any]:
    table.pop("summary", None)
    parent = table.pop("extends", None)
    if parent is not None and (not isinstance(parent, str) or parent not in _preset_files()):
        raise unknown("preset", str(parent), _preset_files())
    base = protocol_layer(parent, env) if parent else {}
    whens = table.get("when", [])
    if not isinstance(whens, list) or not all(map(_matches_by_env, whens)):
        raise HarnessError('Each [[when]] needs a match, as in match = { env = "NAME" }.')
    for part in (table, *whens):  # also those for other environments
        _check({key: value for key, value in part.items() if key not in ("when", "match")})
    return merge(base, overlaid(table, {"env": short_name(env)}))


def _matches_by_env(when: object) -> bool:
    match = when.get("match") if isinstance(when, dict) else None
    return isinstance(match, dict) and match.keys() == {"env"}


def _check(part: Layer) -> None:
    allowed = [f"{name}.{key}" for name, keys in HELD.items() for key in keys] + ["eval.samples"]
    for name in sorted(part.keys() - TABLES.keys()):
        if homes := [key for key in allowed if key.endswith(f".{name}")]:
            raise HarnessError(f"Unknown setting {name!r}. Did you mean {homes[0]!r}?")
        raise unknown("table of a protocol", name, [*TABLES, "extends", "when"])
    held_values(part)
    for key in flatten(part):
        if ".".join(key.split(".")[:2]) not in allowed:
            raise HarnessError(f"{key} is no part of a protocol. Give it with --set.")
