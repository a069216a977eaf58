"""What the harness and the runtime both know. It imports only the standard library."""

from typing import NamedTuple

FAILED = "Execution failed. Traceback:\n"
"""How the package begins an error."""
COMPLETE = "supervisor.complete_task"
GRACE_SECONDS = 2
"""After the package's own time-out, which code can catch, and before its shell is killed."""


class Limits(NamedTuple):
    confine: bool
    seconds: int
    memory_mb: int
    output: int


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters, all of which can be encoded."""
    note = f"\n[Cut to {limit} characters.]"
    text = text if len(text) <= limit else text[: limit - len(note)] + note
    return text.encode(errors="replace").decode()


def fact(name: str, value: object) -> str:
    """An argument, spelt alike whether it came in a path, a query, a body or a written goal."""
    text = str(value)
    return f"{name}={text.lower() if text in ('True', 'False') else text.removesuffix('.0')}"
