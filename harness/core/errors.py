"""Errors that reach the user as one message."""

from collections.abc import Iterable
from difflib import get_close_matches


class HarnessError(Exception):
    """Bad input, or a state of affairs that the user can mend."""


def unknown(kind: str, name: str, known: Iterable[str]) -> HarnessError:
    """The error for a mistyped name: the nearest valid one, or else all of them."""
    names = sorted(known)
    nearest = get_close_matches(name, names, n=1)
    hint = f"Choose from: {', '.join(names)}." if names else "There are none."
    if nearest:
        hint = f"Did you mean {nearest[0]!r}?"
    return HarnessError(f"Unknown {kind} {name!r}. {hint}")
