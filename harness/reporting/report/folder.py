"""Replaces a report's files and no others. Its page lists those that are its own."""

import re
from collections.abc import Mapping
from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.files import atomic
from harness.core.run_folder import RunFolder

PAGE = "index.html"
_LISTING = re.compile(rb'<meta name="harness-report" content="([^"]*)">')
_OWN_NAME = re.compile(r"report\.(md|tex)|(tables|figures)/[a-z0-9_-]+\.(csv|tex|pdf|png)")


def replace_report(out: Path, files: Mapping[str, bytes]) -> None:
    try:
        earlier = _earlier_files(out)
        for name, content in files.items():
            _require_free(out / name, content, ours=name in earlier)
        for name in earlier - files.keys():
            if (out / name).is_file():
                (out / name).unlink()
        # The page goes first, so that a write that is cut short leaves no file unlisted.
        for name in sorted(files, key=lambda name: name != PAGE):
            with atomic(out / name) as path:
                path.write_bytes(files[name])
    except OSError as error:
        raise HarnessError(f"Cannot write the report to {out}: {error}") from error


def _earlier_files(out: Path) -> set[str]:
    page = out / PAGE
    if listing := page.is_file() and _LISTING.search(page.read_bytes()):
        return {PAGE, *filter(_OWN_NAME.fullmatch, listing[1].decode(errors="replace").split())}
    run = RunFolder(out.parent)
    return {PAGE} if page == run.report and run.manifest.exists() else set()


def _require_free(path: Path, content: bytes, *, ours: bool) -> None:
    if path.parent.exists() and not path.parent.is_dir():
        raise HarnessError(f"{path.parent} is not a folder. Choose another --out.")
    if path.is_dir() or (path.exists() and not ours and path.read_bytes() != content):
        raise HarnessError(
            f"{path} is not from an earlier report. Move it, or choose another --out."
        )
