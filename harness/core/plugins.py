"""Finds methods and environments by entry point or as `FILE.py:ClassName`."""

import importlib.util
import sys
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from harness.core.errors import HarnessError, unknown


def load_plugin(kind: str, name: str, base: type) -> type:
    """The subclass of `base` that `name` stands for. `kind` is "method" or "environment"."""
    if file := plugin_file(name):
        found = getattr(_import_file(file.resolve()), short_name(name), None)
    else:
        registered = entry_points(group=f"harness.{kind}s")
        if name not in registered.names:
            raise unknown(kind, name, registered.names)
        found = registered[name].load()
    if not (isinstance(found, type) and issubclass(found, base)):
        raise HarnessError(f"{name} does not name a subclass of harness.{base.__name__}.")
    return found


def plugin_file(name: str) -> Path | None:
    file = name.rpartition(":")[0]
    return Path(file) if file.endswith(".py") else None


def short_name(name: str) -> str:
    """What a plug-in's table of settings, and its scores, are called: `FILE.py:Name` is `Name`."""
    return name.rpartition(":")[2]


@cache
def _import_file(path: Path) -> object:
    spec = importlib.util.spec_from_file_location(f"harness_plugin_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise HarnessError(f"There is no file {path}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
