"""Writes that either happen whole or not at all, and folders that outlive no run."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from harness.core.seeds import digest

PARTIAL_PREFIX = ".partial-"
_SCRATCH_PREFIX = "harness-"


def cache_folder() -> Path:
    return user_cache_path("agent-rl-harness", ensure_exists=True)


def file_name(text: str) -> str:
    """Never a path, nor hidden."""
    return re.sub(r"[^\w+-]", ".", text).lstrip(".") or "_"


@contextmanager
def atomic(destination: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or folder; it becomes `destination` on success."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=_partial_prefix(destination), dir=destination.parent))
    try:
        made = staging / destination.name
        yield made
        for path in made.rglob("*") if made.is_dir() else [made]:
            if path.is_file():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        made.replace(destination)
    finally:
        shutil.rmtree(staging)


def write_text(destination: Path, text: str) -> None:
    with atomic(destination) as path:
        path.write_text(text, encoding="utf-8", newline="")


@contextmanager
def once(destination: Path, what: str = "") -> Iterator[Path | None]:
    """As `atomic`, but None if it is there already. Other processes wait for the one making it."""
    if not destination.exists():
        destination.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock := destination.with_name(f".{destination.name}.lock")):
            try:
                if not destination.exists():
                    for killed in destination.parent.glob(f"{_partial_prefix(destination)}*"):
                        shutil.rmtree(killed, ignore_errors=True)
                    if what:
                        print(f"Making {what}, once, in {destination.parent}", file=sys.stderr)
                    with atomic(destination) as made:
                        yield made
                    return
            finally:
                if destination.exists():  # until then, all must lock the same file
                    lock.unlink(missing_ok=True)
    yield None


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder. If this process is killed, the next to ask for one removes it."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError):  # it is in use, or has just gone
            if folder.lstat().st_uid == os.getuid() and (folder / ".held").exists():
                with FileLock(folder / ".lock", blocking=False):
                    shutil.rmtree(folder)
    folder = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX))
    with FileLock(folder / ".lock", thread_local=False):
        try:
            (folder / ".held").touch()
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _partial_prefix(destination: Path) -> str:
    return f"{PARTIAL_PREFIX}{digest(destination.name)[:8]}-"
