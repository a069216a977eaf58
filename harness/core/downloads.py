"""Downloads that are tried again when they break."""

import time
from collections.abc import Callable
from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.faults import retrying

WAITS = (1, 4)
"""Seconds before each further try."""


def fetch[T](what: str, attempt: Callable[[], T], advice: str = "") -> T:
    """`attempt` includes any unpacking, which is where a spoilt file shows."""
    waits = iter(WAITS)
    while True:
        try:
            return attempt()
        except Exception as error:  # each client and each format has its own kinds
            cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            if _is_refusal(error.__cause__ or error) or (wait := next(waits, None)) is None:
                message = f"Could not download {what}: {cause}. {advice}"
                raise HarnessError(message.strip()) from error
            retrying(f"the download of {what}", cause)
            time.sleep(wait)


def download(url: str, folder: Path) -> Path:
    import pooch

    pooch.HTTPDownloader(chunk_size=1 << 20)(url, path := folder / "download", None)
    return path


def _is_refusal(error: BaseException) -> bool:
    """A bad name or address, or a server's final word."""
    status = getattr(getattr(error, "response", None), "status_code", 0)
    return isinstance(error, ValueError) or (400 <= status < 500 and status not in (408, 429))
