"""Errors that reach the user as one message."""

from collections.abc import Iterable
from difflib import get_close_matches

from harness.core.credentials import redacted


class HarnessError(Exception):
    """Bad input, or a state of affairs that the user can mend."""

    def __init__(self, message: object = "") -> None:
        # It may quote a setting or a library's error, and end in a log.
        super().__init__(redacted(str(message)))


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The one that was probably meant, in any letter case."""
    spellings = {other.lower(): other for other in sorted(known)}
    return next(map(spellings.get, get_close_matches(name.lower(), spellings, n=1)), None)


def unknown(kind: str, name: str, known: Iterable[str]) -> HarnessError:
    """The error for a mistyped name: the nearest valid one, or else all of them."""
    names = sorted(known)
    hint = f"Choose from: {', '.join(names)}." if names else "There are none."
    if meant := nearest(name, names):
        hint = f"Did you mean {meant!r}?"
    return HarnessError(f"Unknown {kind} {name!r}. {hint}")


def misspelling(wanted: Iterable[str], found: Iterable[str]) -> str:
    """A sentence to add, where a file lacks a key and has one much like it."""
    others = list(found)
    hints = (
        f" Did you mean {key!r} by {typed!r}?" for key in wanted if (typed := nearest(key, others))
    )
    return next(hints, "")
