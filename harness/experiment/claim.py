"""Which folder a run takes, and whether what is there already is the same run."""

import json
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from harness.core.errors import HarnessError
from harness.core.files import PARTIAL_PREFIX, file_name, write_text
from harness.core.run_folder import RunFolder
from harness.core.seeds import digest
from harness.core.stored_run import code_of, essentials, identity

_LOCK = ".lock"
_FLAG = "--allow-code-change"


def default_folder(
    parent: Path, name: str, manifest: Mapping[str, Any], allow_code_change: bool
) -> RunFolder:
    """The same command finds the same folder, until its inputs or the code change."""
    by_other_code = []
    for path in parent.glob(f"{file_name(name)}-{'[0-9a-f]' * 6}/manifest.json"):
        folder = RunFolder(path.parent)
        with suppress(HarnessError):  # `claim` says so, if it is this run's
            stored = folder.read_manifest()
            if not other_settings(stored, manifest):
                if not other_code(stored, manifest):
                    return folder
                by_other_code.append(folder)
    latest = max(by_other_code, key=lambda folder: folder.manifest.stat().st_mtime, default=None)
    if latest and allow_code_change:
        return latest
    if latest and not latest.scores.exists():
        _say(f"Starting anew, as other code began {latest.path}. {_FLAG} would resume that.")
    return RunFolder(
        parent / file_name(f"{name}-{digest([identity(manifest), code_of(manifest)])[:6]}")
    )


@contextmanager
def claim(
    folder: RunFolder, manifest: Mapping[str, Any], allow_code_change: bool = False
) -> Iterator[None]:
    """Hold a folder that is new, empty, or an earlier attempt at this very run."""
    names = (path.name for path in folder.path.glob("*"))
    if not folder.manifest.exists() and any(
        not n.startswith((_LOCK, PARTIAL_PREFIX)) for n in names
    ):
        raise HarnessError(f"{folder.path} holds other files. Choose a new or empty --out.")
    is_new = not folder.path.exists()
    with hold(folder):
        if folder.manifest.exists():
            _go_on(folder, manifest, allow_code_change)
        else:
            _write(folder, manifest)
        nested = (folder.stages, folder.checkpoints, folder.episodes, folder.report.parent)
        for parent in (folder.path, *nested):
            for leftover in parent.glob(f"{PARTIAL_PREFIX}*"):
                shutil.rmtree(leftover)
        try:
            yield
        finally:
            # A run that failed before it made anything must not stand in the way of the mended one.
            if set(folder.path.iterdir()) <= {folder.path / _LOCK, folder.manifest, folder.faults}:
                folder.faults.unlink(missing_ok=True)
                folder.manifest.unlink()
                if is_new:
                    shutil.rmtree(folder.path)


def hold(folder: RunFolder) -> AbstractContextManager[object]:
    """The right to write in it."""
    for link in (p for p in folder.path.rglob("*") if p.is_symlink() and not p.is_dir()):
        raise HarnessError(f"{link} is a link, through which the run would write elsewhere.")
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder.path / _LOCK).acquire(blocking=False)
    except Timeout:
        raise HarnessError(f"Another process is running in {folder.path}.") from None


def other_settings(stored: Mapping[str, Any], manifest: Mapping[str, Any]) -> str:
    """The first setting or input in which they differ, in words."""
    theirs, ours = (
        essentials(side) | {"split_size": side.get("split_size")} for side in (stored, manifest)
    )
    unrecorded = {"hashes.model_files"} - theirs.keys()
    for key in theirs | ours:
        skipped = key.startswith("hashes.code.") or key in unrecorded
        if theirs.get(key) != ours.get(key) and not skipped:
            return f"{key} is {theirs.get(key)!r} there and {ours.get(key)!r} here"
    return ""


def other_code(stored: Mapping[str, Any], manifest: Mapping[str, Any]) -> list[str]:
    theirs, ours = code_of(stored), code_of(manifest)
    return [name for name in theirs | ours if theirs.get(name) != ours.get(name)]


def say_stored(folders: Sequence[RunFolder]) -> None:
    """Not everything can be hashed: a server's model, or a file that a plug-in reads."""
    results = [f.scores if f.scores.exists() else f.actions for f in folders]
    times = sorted(set(map(_written, results)))
    what = "scores" if folders[0].scores.exists() else "data"
    _say(
        f"Showing stored {what}, from {' to '.join(dict.fromkeys([times[0], times[-1]]))}. "
        "To run afresh, give a new --out."
    )


def _go_on(folder: RunFolder, manifest: Mapping[str, Any], allow_code_change: bool) -> None:
    stored = folder.read_manifest()
    if difference := other_settings(stored, manifest):
        raise HarnessError(f"{folder.path} holds another run: {difference}. Choose another --out.")
    finished = folder.scores.exists() or folder.actions.exists()
    if (changed := other_code(stored, manifest)) and not allow_code_change:
        raise HarnessError(
            f"{folder.path} holds another run: its code differs, in {', '.join(changed)}. Choose "
            f"another --out, or add {_FLAG} to {'keep its results' if finished else 'resume it'}."
        )
    if finished:
        say_stored([folder])
    elif folder.replies.exists():
        _say(
            f"Going on from the endpoint's replies of {_written(folder.replies)}. "
            "If it serves another model now, give a new --out."
        )
    if changed and not finished:
        earlier = code_of(stored) | {"commit": stored.get("versions", {}).get("commit")}
        _write(folder, {**manifest, "earlier_code": [*stored.get("earlier_code", []), earlier]})


def _write(folder: RunFolder, manifest: Mapping[str, Any]) -> None:
    write_text(folder.manifest, json.dumps(manifest, indent=2) + "\n")


def _written(path: Path) -> str:
    return f"{datetime.fromtimestamp(path.stat().st_mtime, UTC):%Y-%m-%d %H:%M} UTC"


def _say(notice: str) -> None:
    print(notice, file=sys.stderr)
