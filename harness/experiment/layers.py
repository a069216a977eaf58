"""Layers of settings: where they come from, how they stack, and their errors."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from pydantic import ValidationError

from harness.core.errors import HarnessError, unknown
from harness.core.settings import Settings

Layer: TypeAlias = Mapping[str, Any]
S = TypeVar("S", bound=Settings)

PROFILES = Path(__file__).with_name("profiles")
MAX_FILE_BYTES = 2**20


def validate(kind: type[S], values: object, *prefix: str) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        path = [str(part) for part in problem["loc"]]
        name = ".".join([*prefix, *path])
        if problem["type"] == "missing":
            raise HarnessError(f"{name} has no default. Give it with --set {name}=VALUE.") from None
        if problem["type"] == "value_error":
            raise HarnessError(f"{name}: {problem['ctx']['error']}.") from None
        if problem["type"] != "extra_forbidden":
            raise HarnessError(f"{name} is {problem['input']!r}. {problem['msg']}.") from None
        table: Any = kind
        for key in path[:-1]:
            table = table.model_fields[key].annotation
        siblings = (".".join([*prefix, *path[:-1], key]) for key in table.model_fields)
        raise unknown("setting", name, siblings) from None


def parse_assignments(assignments: Sequence[str] | None) -> Layer:
    """`a.b=1`, with the value read as TOML or else as a bare string."""
    pairs = []
    for assignment in assignments or ():
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise HarnessError(f"--set takes KEY=VALUE, not {assignment!r}.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        pairs.append((key, value))
    return nest(pairs)


def nest(pairs: Iterable[tuple[str, Any]]) -> Layer:
    """From dotted keys to tables."""
    layer: Layer = {}
    for key, value in pairs:
        for part in reversed(key.split(".")):
            value = {part: value}
        layer = merge(layer, value)
    return layer


def merge(under: Layer, over: Layer) -> dict[str, Any]:
    """`over` wins, table by table. A None is a flag that was not given."""
    merged = dict(under)
    for key, value in over.items():
        if isinstance(value, Mapping):
            below = merged.get(key)
            table = merge(below if isinstance(below, Mapping) else {}, value)
            merged[key] = table if table or below is None else below
        elif value is not None:
            merged[key] = value
    return merged


def read_file(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise HarnessError(f"{path} is over the limit of 1 MiB for a configuration.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise HarnessError(f"Cannot read {path} as UTF-8 TOML: {error}") from error


def profiles() -> dict[str, dict[str, Any]]:
    return {path.stem: read_file(path) for path in sorted(PROFILES.glob("*.toml"))}


def profile(chosen: Layer) -> dict[str, Any]:
    """The profile's settings, overlaid by each `[[when]]` whose `match` this run meets."""
    name = str(chosen.get("profile", "cpu"))
    if name not in (known := profiles()):
        raise unknown("profile", name, known)
    settings: dict[str, Any] = known[name] | {"profile": name}
    del settings["summary"]
    if parent := settings.pop("extends", None):
        settings = merge(profile({**chosen, "profile": parent}), settings)
    for overlay in settings.pop("when", []):
        if matches(overlay.pop("match"), settings | dict(chosen)):
            settings = merge(settings, overlay)
    return settings


def matches(match: Layer, settings: Layer) -> bool:
    return all(settings.get(key) in listed(wanted) for key, wanted in match.items())


def listed(value: Any) -> list[Any]:
    """A `match` takes one value or several."""
    return value if isinstance(value, list) else [value]
