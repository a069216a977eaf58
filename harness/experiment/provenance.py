"""The code and the command behind a run."""

import json
import platform
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from harness.core.plugins import OWN_PACKAGES
from harness.core.seeds import digest, file_hash
from harness.core.settings import is_unset
from harness.core.stored_run import LIBRARIES
from harness.experiment.layers import Layer

_PACKAGES = ("agent-rl-harness", *LIBRARIES)
_ROOT = Path(__file__).parents[2]
_ONLY_SHOW = ("cli", "reporting")
"""No result depends on these. Each method has a hash of its own."""
_FLAGS = ("method", "env", "profile", "model", "protocol", "start_from", "seed", "steps")


@cache
def versions() -> Mapping[str, str | None]:
    """Once, since a process goes on with the code that it first imported."""
    own = _ROOT / "harness"
    sources = sorted(p for p in own.rglob("*.py") if p.relative_to(own).parts[0] not in _ONLY_SHOW)
    return {
        "python": platform.python_version(),
        **{name: found.version for name in _PACKAGES for found in distributions(name=name)},
        "source": digest([file_hash(path) for path in sources])[:12],
        "commit": _commit(),
    }


def _commit() -> str | None:
    """Of a checkout, as after `pip install -e`, or of an install from a git URL (PEP 610)."""
    if not (_ROOT / ".git").exists() or not shutil.which("git"):
        origins = (found.read_text("direct_url.json") for found in distributions(name=_PACKAGES[0]))
        origin = json.loads(next(origins, None) or "{}")
        return origin.get("vcs_info", {}).get("commit_id", "")[:12] or None

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=_ROOT, capture_output=True, text=True).stdout

    commit = git("rev-parse", "--short=12", "HEAD").strip()
    edited = git("status", "--porcelain", "--", *OWN_PACKAGES)
    return f"{commit}-edited" if commit and edited else commit or None


def run_arguments(chosen: Layer) -> list[str]:
    """Those of `harness run` that make these choices."""
    arguments = ["run"]
    flagged = [key for key in _FLAGS if not is_unset(chosen.get(key))]
    for key in flagged:
        arguments += [f"--{key.replace('_', '-')}", str(chosen[key])]
    return [*arguments, *_assignments({k: v for k, v in chosen.items() if k not in flagged})]


def command_line(chosen: Layer) -> str:
    return shlex.join(["harness", *run_arguments(chosen)])


def set_flags(table: Layer) -> str:
    return shlex.join(_assignments(table))


def _assignments(table: Layer, prefix: str = "") -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _assignments(value, f"{prefix}{key}.")
        else:
            yield from ("--set", f"{prefix}{key}={'none' if value is None else _toml(value)}")


def _toml(value: object) -> str:
    """JSON's scalars are TOML's too; its objects are not."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
