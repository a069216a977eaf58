"""Keeps a machine's folders out of what is published: an absolute path is cut to its last part."""

import re
import shlex
from typing import Any

from harness.core.errors import HarnessError

# A path may hold spaces. It ends with its text, at a quote or a comma, or at a chain's next file.
_FOLDERS = re.compile(
    r"""(?:^|(?<=["'=+\[ ])|(?<=file://))~?/(?:(?:(?!\+~?/[^+]*\.py:|, )[^"])*/(?=[^"/]))?"""
)


def without_folders(text: str) -> str:
    return _FOLDERS.sub("", text)


def portable_command(command: str) -> str:
    try:
        return shlex.join(map(without_folders, shlex.split(command)))
    except ValueError as error:
        raise HarnessError(f"A run's manifest holds a damaged command: {error}.") from error


def portable(value: Any, key: str = "") -> Any:
    """Of a manifest, or a part of one."""
    if isinstance(value, dict):
        return {name: portable(part, name) for name, part in value.items()}
    if isinstance(value, list):
        return [portable(part, key) for part in value]
    if not isinstance(value, str):
        return value
    return portable_command(value) if key in ("command", "commands") else without_folders(value)
