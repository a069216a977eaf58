"""Fetches a wheel for the data inside it, without installing or running it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.files import atomic, cache_folder


def fetch_wheel(requirement: str, sha256: str) -> Path:
    """The cached wheel. pip downloads it, so the user's index settings apply."""
    cached = cache_folder() / f"{sha256}.whl"
    if cached.exists():
        return cached
    with tempfile.TemporaryDirectory() as scratch:
        pinned = Path(scratch) / "requirements.txt"
        pinned.write_text(f"{requirement} --hash=sha256:{sha256}\n")
        download = ["download", "--no-deps", "--only-binary=:all:", "-d", scratch, "-r", pinned]
        done = subprocess.run(
            [sys.executable, "-m", "pip", *map(str, download)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            reason = done.stderr.strip().rpartition("\n")[2]
            raise HarnessError(f"Could not fetch {requirement} from the package index: {reason}")
        with atomic(cached) as path:
            path.write_bytes(next(Path(scratch).glob("*.whl")).read_bytes())
    return cached
