"""Counts the faults that were retried, wherever in the process they happened."""

import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.core.credentials import redacted

SHOWN = 5
"""A rate limit can cause thousands."""

_lock = threading.Lock()
_logs: list[Path] = []
_seen = 0


def retrying(source: str, cause: str) -> None:
    global _seen
    cause = " ".join(redacted(cause).split())[:400]
    with _lock:
        if (_seen := _seen + 1) <= SHOWN:
            print(f"Retrying after a fault of {source}: {cause}", file=sys.stderr)
        for path in _logs:
            with path.open("a") as log:
                log.write(json.dumps({"source": source, "cause": cause}) + "\n")


@contextmanager
def recording(path: Path) -> Iterator[None]:
    """Adds a line to the file for each."""
    _logs.append(path)
    try:
        yield
    finally:
        _logs.remove(path)
