"""Fetches a wheel for the data inside it, without installing or running it."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from harness.core.downloads import fetch
from harness.core.errors import HarnessError
from harness.core.files import cache_folder, once
from harness.core.seeds import file_hash


def fetch_wheel(requirement: str, sha256: str) -> Path:
    """The cached wheel. pip downloads it, so the user's index settings apply."""
    cached = cache_folder() / f"{sha256}.whl"
    if cached.exists() and file_hash(cached) != sha256:
        cached.unlink(missing_ok=True)
    with once(cached) as made:
        if made:
            attempt = partial(_download, f"{requirement} --hash=sha256:{sha256}", made.parent)
            fetch(f"{requirement} from the package index", attempt).replace(made)
    return cached


def _download(line: str, folder: Path) -> Path:
    (pinned := folder / "requirements.txt").write_text(f"{line}\n")
    download = ["download", "--no-deps", "--only-binary=:all:", "-d", folder, "-r", pinned]
    done = subprocess.run(
        [sys.executable, "-m", "pip", "--disable-pip-version-check", *map(str, download)],
        stdin=subprocess.DEVNULL,
        env=os.environ | {"TMPDIR": str(folder)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise HarnessError(done.stderr.strip().rpartition("\n")[2].strip())
    return next(folder.glob("*.whl"))
