"""`harness list`."""

import inspect
import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic.fields import FieldInfo

from harness.core.errors import HarnessError, unknown
from harness.core.plugins import installed, load_plugin, plugin_file, short_name
from harness.core.settings import Settings
from harness.envs.base import Environment
from harness.experiment.config import Config
from harness.experiment.layers import profiles, table_type
from harness.experiment.method import Chain, Method
from harness.experiment.protocol_files import presets

_BASES = (Method, Chain, Environment)
_BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def show(name: str | None, as_json: bool) -> None:
    sections = _settings(name) if name else catalogue()
    if as_json:
        print(json.dumps(sections))
        return
    width = max((len(key) for rows in sections.values() for key in rows), default=0)
    for title, rows in sections.items():
        print(title.capitalize())
        for key, summary in rows.items():
            print(f"  {key:{width}}  {summary}".rstrip())


def catalogue() -> dict[str, dict[str, str]]:
    plugins = {
        f"{kind}s": dict(row for name in sorted(installed(kind).names) for row in _rows(kind, name))
        for kind in ("method", "environment")
    }
    files = {"protocols": presets(), "profiles": profiles()}
    return plugins | {
        kind: {name: table["summary"] for name, table in tables.items()}
        for kind, tables in files.items()
    }


def _rows(kind: str, name: str) -> Iterator[tuple[str, str]]:
    try:
        plugin = load_plugin(kind, name, *_BASES)
    except HarnessError as error:  # one broken package must not hide the others
        yield name, str(error)
        return
    yield name, inspect.cleandoc(plugin.__doc__ or "").partition("\n")[0]
    for key, variant in getattr(plugin, "variants", {}).items():
        yield f"{name}:{key}", variant.summary


def _settings(name: str) -> dict[str, dict[str, str]]:
    """Of a plug-in, or of one of the run's own tables."""
    tables: dict[str, Any] = {
        key: field.annotation
        for key, field in Config.model_fields.items()
        if isinstance(field.default, Settings)
    }
    kinds = {n: kind for kind in ("method", "environment") for n in installed(kind).names}
    if name not in tables:
        if name not in kinds and not plugin_file(name):
            raise unknown("method, environment or table", name, [*kinds, *tables])
        plugin: Any = load_plugin(kinds.get(name, "method"), name, *_BASES)
        if issubclass(plugin, Chain):
            return {"stages": dict.fromkeys(plugin.stages, "")}
        tables[name] = plugin.settings_type
    rows = {
        row.key: f"[{row.default}] {row.meaning}".rstrip()
        for row in setting_rows(tables[name], f"{short_name(name)}.")
    }
    return {"settings, with their defaults before a profile's": rows}


class SettingRow(NamedTuple):
    key: str
    default: str
    allowed: str
    meaning: str


def setting_rows(kind: type[Settings], prefix: str = "") -> Iterator[SettingRow]:
    """With those of the tables inside it."""
    for key, field in kind.model_fields.items():
        if inner := table_type(field.annotation):
            yield from setting_rows(inner, f"{prefix}{key}.")
            continue
        default = field.get_default(call_default_factory=True)
        unset = default is None or field.is_required()
        shown = "unset" if unset else json.dumps(default, default=str)
        yield SettingRow(prefix + key, shown, _allowed(field), field.description or "")


def _allowed(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return ", ".join(json.dumps(choice) for choice in get_args(field.annotation))
    return ", ".join(
        f"{sign} {getattr(rule, name):,}"
        for rule in field.metadata
        for name, sign in _BOUNDS.items()
        if hasattr(rule, name)
    )
