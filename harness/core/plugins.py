"""Finds methods and environments by entry point or as `FILE.py:ClassName`."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import invalidate_caches
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from types import ModuleType
from uuid import uuid4

from harness.core.errors import HarnessError, unknown
from harness.core.imports import source_files
from harness.core.seeds import digest, file_hash

OWN_PACKAGES = ("harness", "methods")
_LIVE = "live:"
_live: dict[str, type] = {}
_siblings: dict[Path, tuple[Path, str]] = {}
"""Files that plug-ins imported from beside them, by relative path, with their hashes then."""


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
        module = _import_file(file.resolve(), _sources_hash(file.resolve()))
        found = getattr(module, short_name(name), None)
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
    """With what it imports, so that an edited plug-in never finds its earlier results."""
    if name in _live:  # its code may be in any cell, so no earlier run can be trusted to match
        return uuid4().hex
    if file := plugin_file(name):
        return _sources_hash(file.resolve())
    return None if plugin.__module__.startswith("harness.") else _installed_hash(plugin)


@cache
def _installed_hash(plugin: type) -> str:
    """Once, since a process goes on with the code that it first imported."""
    return _sources_hash(Path(inspect.getfile(plugin)), plugin.__module__.partition(".")[0])


def _sources_hash(file: Path, package: str = "") -> str:
    return digest([file_hash(path) for path in source_files(file, package)])


def plugin_file(name: str) -> Path | None:
    file = name.rpartition(":")[0]
    return Path(file) if file.endswith(".py") else None


def short_name(name: str) -> str:
    """What a plug-in's table of settings, and its scores, are called: `FILE.py:Name` is `Name`."""
    return name.rpartition(":")[2]


@cache
def _import_file(path: Path, content: str) -> ModuleType:
    """Once for each content. Not by importlib, whose cached bytecode can miss a quick edit."""
    _forget_siblings(path)
    module = ModuleType(f"harness_plugin_{content[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    with _importing_from(str(path.parent)):
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)  # noqa: S102
    return module


def _forget_siblings(path: Path) -> None:
    """Or it would get a module as it was before an edit, or another folder's of the same name."""
    siblings = [file for file in source_files(path)[1:] if file.is_relative_to(path.parent)]
    now = {file.relative_to(path.parent): (file, file_hash(file)) for file in siblings}
    names = set(map(_top_name, now)) - set(OWN_PACKAGES)
    if all(_siblings.get(key, state) == state for key, state in now.items()):
        names -= set(map(_top_name, _siblings))  # two plug-ins share a module that is unchanged
    _siblings.update(now)
    for loaded in [name for name in sys.modules if name.partition(".")[0] in names]:
        del sys.modules[loaded]
    invalidate_caches()


def _top_name(relative: Path) -> str:
    return relative.parts[0].removesuffix(".py")


@contextmanager
def _importing_from(folder: str) -> Iterator[None]:
    """First, as for a script. Then last, for late imports: no file there may hide a library."""
    sys.path.insert(0, folder)
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
        sys.path.remove(folder)
        sys.path += [folder] * (folder not in sys.path)
