"""Reads text files of unknown origin, and refuses those past a limit before any is parsed."""

import gzip
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import HarnessError

MIB = 2**20


class Limits(NamedTuple):
    """Of a file's content, which for a `.gz` is what it expands to."""

    kind: str
    mib: int
    line_mib: int
    lines: int = 5_000_000

    def passed(self, path: Path, limit: str) -> HarnessError:
        return HarnessError(f"{path} is over the limit of {limit} for {self.kind}.")


def read_lines(path: Path, limits: Limits) -> Iterator[str]:
    """With their own line ends."""
    opener, longest = gzip.open if path.suffix == ".gz" else open, limits.line_mib * MIB
    try:
        if path.is_file():  # a pipe can be read only once
            with opener(path, "rb") as content:
                _measure(path, iter(partial(content.read, MIB // 16), b""), limits)
        with opener(path, "rt", encoding="utf-8-sig", newline="") as text:
            while line := text.readline(longest + 1):
                if len(line) > longest:
                    raise limits.passed(path, f"{limits.line_mib:,} MiB in one line")
                yield line
    except UnicodeError as error:
        raise HarnessError(f"Cannot read {path} as UTF-8: {error}") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise HarnessError(f"{path} is damaged: {error}") from error
    except OSError as error:
        raise HarnessError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path, limits: Limits) -> str:
    return "".join(read_lines(path, limits))


def _measure(path: Path, chunks: Iterator[bytes], limits: Limits) -> None:
    size = lines = 0
    for chunk in chunks:
        size, lines = size + len(chunk), lines + chunk.count(b"\n")
        if size > limits.mib * MIB:
            raise limits.passed(path, f"{limits.mib:,} MiB")
        if lines > limits.lines:
            raise limits.passed(path, f"{limits.lines:,} lines")
