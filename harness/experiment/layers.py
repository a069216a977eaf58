"""Layers of settings: where they come from, how they stack, and their errors."""

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from harness.core.bounded import Limits, read_text
from harness.core.credentials import redacted
from harness.core.errors import HarnessError, unknown
from harness.core.settings import Settings

type Layer = Mapping[str, Any]

PROFILES = Path(__file__).with_name("profiles")
LIMITS = Limits("a configuration", mib=1, line_mib=1)
MAX_DEPTH = 32


def validate[S: Settings](kind: type[S], values: object, *prefix: str) -> S:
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
            given = redacted(repr(problem["input"]))[:120]
            raise HarnessError(f"{name} is {given}. {problem['msg']}.") from None
        table: Any = kind
        for key in path[:-1]:
            if key in table.model_fields:  # or else it is a place in a list
                table = table_type(table.model_fields[key].annotation)
        siblings = (".".join([*prefix, *path[:-1], key]) for key in table.model_fields)
        raise unknown("setting", name, siblings) from None


def table_type(annotation: Any) -> Any:
    """The settings in one that may be optional, or a list."""
    if hasattr(annotation, "model_fields"):
        return annotation
    return next(filter(None, map(table_type, get_args(annotation))), None)


def parse_assignments(assignments: Sequence[str] | None) -> Layer:
    """`a.b=1`, with the value read as TOML or else as a bare string."""
    pairs = []
    for assignment in assignments or ():
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise HarnessError(f"--set takes KEY=VALUE, not {assignment!r}.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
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


def merge(under: Layer, over: Layer, depth: int = 0) -> dict[str, Any]:
    """`over` wins, table by table."""
    if depth > MAX_DEPTH:
        raise HarnessError(f"Tables of settings are nested over {MAX_DEPTH} deep.")
    merged = dict(under)
    for key, value in over.items():
        if isinstance(value, Mapping):
            below = merged.get(key)
            table = merge(below if isinstance(below, Mapping) else {}, value, depth + 1)
            merged[key] = table if table or below is None else below
        else:
            merged[key] = value
    return merged


def given(layer: Layer) -> dict[str, Any]:
    """Without its Nones."""
    return {k: given(v) if isinstance(v, Mapping) else v for k, v in layer.items() if v is not None}


def read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, LIMITS))
    except (ValueError, RecursionError) as error:
        raise HarnessError(f"Cannot read {path} as TOML: {error}") from error


def profiles() -> dict[str, dict[str, Any]]:
    return {path.stem: read_file(path) for path in sorted(PROFILES.glob("*.toml"))}


def profile(chosen: Layer) -> dict[str, Any]:
    """The profile's settings for this run."""
    name = str(chosen.get("profile", "cpu"))
    if name not in (known := profiles()):
        raise unknown("profile", name, known)
    settings: dict[str, Any] = known[name] | {"profile": name}
    del settings["summary"]
    if parent := settings.pop("extends", None):
        settings = merge(profile({**chosen, "profile": parent}), settings)
    return overlaid(settings, chosen)


def overlaid(settings: Layer, chosen: Layer) -> dict[str, Any]:
    """With each `[[when]]` whose `match` this run meets, and whose `unless` it does not."""
    merged = dict(settings)
    for overlay in map(dict, merged.pop("when", [])):
        match, unless, run = (
            overlay.pop("match"),
            overlay.pop("unless", None),
            merged | dict(chosen),
        )
        if matches(match, run) and not (unless and matches(unless, run)):
            merged = merge(merged, overlay)
    return merged


def matches(match: Layer, settings: Layer) -> bool:
    """A setting that is a function judges the wanted values itself."""
    found = ((settings.get(key), listed(wanted)) for key, wanted in match.items())
    return all(any(map(own, wanted)) if callable(own) else own in wanted for own, wanted in found)


def listed(value: Any) -> list[Any]:
    """A `match` takes one value or several."""
    return value if isinstance(value, list) else [value]
