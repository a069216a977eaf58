"""Writes that either happen whole or not at all."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

PARTIAL_PREFIX = ".partial-"


def cache_folder() -> Path:
    return user_cache_path("agent-rl-harness", ensure_exists=True)


def file_name(text: str) -> str:
    """Never a path, nor hidden."""
    return re.sub(r"[^\w+-]", ".", text).lstrip(".") or "_"


@contextmanager
def atomic(destination: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or folder; it becomes `destination` on success."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=PARTIAL_PREFIX, dir=destination.parent))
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
