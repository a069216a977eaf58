"""`harness list`."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

from harness.core.errors import HarnessError, unknown
from harness.core.plugins import installed, load_plugin, plugin_file, short_name
from harness.core.settings import Settings
from harness.envs.base import Environment
from harness.experiment.config import Config
from harness.experiment.layers import profiles
from harness.experiment.method import Chain, Method

_BASES = (Method, Chain, Environment)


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
    return plugins | {"profiles": {name: table["summary"] for name, table in profiles().items()}}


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
    rows = {}
    for key, field in tables[name].model_fields.items():
        default = field.get_default(call_default_factory=True)
        value = (
            "unset" if default is None or field.is_required() else json.dumps(default, default=str)
        )
        rows[f"{short_name(name)}.{key}"] = f"[{value}] {field.description or ''}".rstrip()
    return {"settings, with their defaults before a profile's": rows}
