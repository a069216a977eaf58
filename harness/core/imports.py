"""The source files that a plug-in rests on, found without running any."""

import ast
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

_LIBRARIES = ("stdlib", "platstdlib", "purelib", "platlib")


def source_files(file: Path, package: str = "") -> list[Path]:
    """It and all that it imports, at any depth, but for the harness and installed libraries.

    The `package` that it belongs to counts even if it is installed, and so do built-in methods."""
    found = [file]
    for path in found:
        for imported in _imported(path, file.parent, {package, "methods"}):
            found += [imported] * (imported not in found)
    return found


def _imported(path: Path, beside: Path, packages: set[str]) -> Iterator[Path]:
    for node in _statements(path.read_bytes()):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _absolute(alias.name.split("."), beside, packages)
        else:
            for alias in node.names:
                parts = [*filter(None, (node.module or "").split(".")), alias.name]
                if not node.level:
                    yield from _absolute(parts, beside, packages)
                elif node.level <= len(path.parents):
                    yield from _along(path.parents[node.level - 1], parts)


@cache
def _statements(source: bytes) -> list[ast.Import | ast.ImportFrom]:
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # importing it will say so
        return []
    return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]


def _absolute(parts: list[str], beside: Path, packages: set[str]) -> Iterator[Path]:
    top = parts[0]
    if top == "harness" or top in sys.stdlib_module_names:
        return
    spec = None if top in packages else PathFinder.find_spec(top, [str(beside)])
    with suppress(ValueError):  # a module that was made by hand has no spec
        spec = spec if spec and spec.has_location else find_spec(top) or spec
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    for root in (Path(place).parent for place in places if place):
        if top in packages or not _is_library(root):
            yield from _along(root, parts)


def _is_library(folder: Path) -> bool:
    installed = {sysconfig.get_path(name) for name in _LIBRARIES}
    return str(folder) in installed or folder.name in ("site-packages", "dist-packages")


def _along(folder: Path, parts: list[str]) -> Iterator[Path]:
    """Importing `a.b` runs `a` too."""
    for part in parts:
        folder /= part
        files = (folder / "__init__.py", folder.with_name(f"{part}.py"))
        yield from filter(Path.is_file, files)
