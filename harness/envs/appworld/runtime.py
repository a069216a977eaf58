"""AppWorld pins pydantic 1, so it gets its own Python and environment, built on first use."""

import json
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from uv import find_uv_bin

from harness.core.errors import HarnessError
from harness.core.files import cache_folder, once
from harness.core.seeds import digest
from harness.envs.workers import keeper

_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
PYTHON = "3.11"
"""Its SQLModel fails on 3.14, and another version would word tracebacks differently."""
SETUP_SECONDS = 3600
_APPS = "lib/*/site-packages/appworld/apps"
_BOOT = """
import importlib, sys, types
package = sys.modules["harness"] = types.ModuleType("harness")
package.__path__ = [sys.argv.pop(1)]
module, function = sys.argv.pop(1).split(":")
getattr(importlib.import_module("harness.envs.appworld.inside." + module), function)()
"""
"""Our modules, without `harness/__init__.py`, whose imports the runtime lacks."""


def home() -> Path:
    return cache_folder() / "appworld"


def folder() -> Path:
    identity = digest([_REQUIREMENTS.read_text(), PYTHON])
    return home() / f"runtime-{identity[:8]}"


def built() -> Path:
    """It exists once the runtime is whole. A virtual environment cannot be moved into place."""
    return folder() / "built"


def ensure() -> Path:
    if built().exists() and not (folder() / "bin/python").exists():  # its Python was uninstalled
        built().unlink(missing_ok=True)
    with once(built(), "AppWorld's runtime") as marker:
        if marker:
            _build(marker)
    return folder()


def command(entry: str, *arguments: object) -> list[str]:
    """Calls `module:function` of `inside`."""
    python, package = ensure() / "bin/python", Path(__file__).parents[2]
    return [str(python), "-BPs", "-Wignore", "-c", _BOOT, str(package), entry, *map(str, arguments)]


def variables(root: Path) -> dict[str, str]:
    """The whole environment of a process in the runtime. None of the user's secrets is in it."""
    private = str(folder() / "home")
    inherited = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    return inherited | {
        "APPWORLD_ROOT": str(root),
        "APPWORLD_CACHE": private,
        "HOME": private,
        "PYTHON_DOTENV_DISABLED": "1",  # or the package would load any `.env` above itself
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "TZ": "UTC",
    }


def call(purpose: str, root: Path, entry: str, *arguments: object, given: object = None) -> None:
    _run(purpose, command(entry, *arguments), variables(root), json.dumps(given))


def _build(marker: Path) -> None:
    """uv finds its Python, or else downloads one. pip installs, so the user's index applies."""
    shutil.rmtree(folder() / "lib", ignore_errors=True)  # of an interrupted build
    make = [find_uv_bin(), "venv", "--no-project", "--allow-existing", "--python", PYTHON, folder()]
    own = {"UV_PYTHON_INSTALL_DIR": str(home() / "python"), "UV_NO_CACHE": "1"}
    _run(f"find or download Python {PYTHON} for AppWorld", make, os.environ | own)
    (folder() / "home").mkdir(exist_ok=True)
    python, inside = folder() / "bin/python", variables(folder())
    pip = [sys.executable, "-m", "pip", "--python", python, "install"]
    _run(
        "install AppWorld", [*pip, "-r", _REQUIREMENTS], os.environ | {"TMPDIR": str(marker.parent)}
    )
    _run("unpack AppWorld's apps", [python, "-Ps", "-m", "appworld.cli", "install"], inside)
    # Workers write no bytecode, since they would write it into the data too.
    _run("compile AppWorld", [python, "-m", "compileall", *folder().glob(_APPS)], inside)
    marker.touch()


def _run(purpose: str, words: Sequence[object], env: Mapping[str, str], given: str = "") -> None:
    with closing(keeper("AppWorld's setup", SETUP_SECONDS)) as parent:
        status, errors = parent.call("run", list(map(str, words)), env, given)
    if status:
        reason = errors.strip().rpartition("\n")[2]
        raise HarnessError(f"Could not {purpose}: {reason}")
