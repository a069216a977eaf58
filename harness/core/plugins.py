"""Finds methods and environments by entry point or as `FILE.py:ClassName`."""

import inspect
import sys
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from types import ModuleType
from uuid import uuid4

from harness.core.errors import HarnessError, unknown
from harness.core.seeds import file_hash

OWN_PACKAGES = ("harness", "methods")
_LIVE = "live:"
_live: dict[str, type] = {}


@cache
def installed(kind: str) -> EntryPoints:
    """`kind` is "method" or "environment"."""
    return entry_points(group=f"harness.{kind}s")


def load_plugin(kind: str, name: str, *bases: type) -> type:
    """The subclass of one of `bases` that `name` stands for."""
    if name in _live:
        found: object = _live[name]
    elif file := plugin_file(name):
        if not file.is_file():
            raise HarnessError(f"There is no file {file}.")
        found = getattr(_import_file(file.resolve(), file_hash(file)), short_name(name), None)
    elif name in installed(kind).names:
        try:
            found = installed(kind)[name].load()
        except (ImportError, AttributeError) as error:
            raise HarnessError(f"The {kind} {name} cannot be imported: {error}") from error
    else:
        raise unknown(kind, name, installed(kind).names)
    if not (isinstance(found, type) and issubclass(found, bases)):
        raise HarnessError(f"{name} does not name a subclass of harness.{bases[0].__name__}.")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise HarnessError(f"{name} must define {', '.join(missing)}.")
    return found


def register(plugin: type) -> str:
    """A name for a class that this process holds, as in a notebook."""
    name = _LIVE + plugin.__name__
    _live[name] = plugin
    return name


def code_hash(name: str, plugin: type) -> str | None:
    """Of a stranger's plug-in, so that an edited one never finds its earlier results."""
    if name in _live:  # its code may be in any cell, so no earlier run can be trusted to match
        return uuid4().hex
    if plugin.__module__.partition(".")[0] in OWN_PACKAGES and not plugin_file(name):
        return None
    return file_hash(plugin_file(name) or Path(inspect.getfile(plugin)))


def plugin_file(name: str) -> Path | None:
    file = name.rpartition(":")[0]
    return Path(file) if file.endswith(".py") else None


def short_name(name: str) -> str:
    """What a plug-in's table of settings, and its scores, are called: `FILE.py:Name` is `Name`."""
    return name.rpartition(":")[2]


@cache
def _import_file(path: Path, content: str) -> ModuleType:
    """Once for each content. Not by importlib, whose cached bytecode can miss a quick edit."""
    module = ModuleType(f"harness_plugin_{content[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)  # noqa: S102
    return module
