"""Action sequences and chat demonstrations, as JSON Lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import StringConstraints, ValidationError

from harness.core.errors import HarnessError, misspelling
from harness.core.types import Episode
from harness.rollout.messages import Lenient, Message

MAX_BYTES = 2**30
MAX_RECORD = 2**24
_TITLE = re.compile(r'(?:[^\n{}\["]*\n)?')
_BETWEEN = re.compile(r"(?:[\s,\[\]\ufeff]|```\w*)*+")


class Record(Lenient):
    task_id: Annotated[str, StringConstraints(strip_whitespace=True)]
    actions: list[str] | None = None
    messages: list[Message] | None = None


def read_records(path: Path) -> Iterator[tuple[str, Record]]:
    """Each with its file and line. They may also be indented, or stand in one JSON array."""
    text = _read(path)
    decoder, found, line, counted = json.JSONDecoder(), False, 1, 0
    end = _skip(_TITLE, text, 0)
    while (start := _skip(_BETWEEN, text, end)) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        where = f"{path}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
            if end - start > MAX_RECORD:
                raise HarnessError(f"{where}: over the limit of 16 MiB for one object.")
            json.dumps(value, ensure_ascii=False).encode()  # a lone surrogate is not text
        except (ValueError, RecursionError) as error:
            raise HarnessError(f"{where}: not JSON ({getattr(error, 'msg', error)}).") from None
        yield where, _record(value, where)
        found = True
    if not found:
        raise HarnessError(f"{path} holds no JSON objects.")


def actions_line(episode: Episode) -> str:
    """Without the actions that the environment did not carry out."""
    actions = [turn.call.argument for turn in episode.turns if turn.call and turn.acted]
    return _line(task_id=episode.task.id, actions=actions)


def demonstration_line(episode: Episode) -> str:
    """Without the replies that could not be read."""
    messages = [("system", episode.system), ("user", episode.opening)]
    for turn in (turn for turn in episode.turns if turn.call):
        messages += [("assistant", turn.reply), ("user", turn.observation)]
    listed = [{"role": role, "content": content} for role, content in messages[:-1]]
    return _line(task_id=episode.task.id, messages=listed)


def require_readable(path: Path) -> None:
    if not path.is_file():
        raise HarnessError(f"There is no file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise HarnessError(f"{path} is over the limit of 1 GiB for a data file.")


def _read(path: Path) -> str:
    require_readable(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise HarnessError(f"Cannot read {path} as UTF-8: {error}") from error


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _record(value: object, where: str) -> Record:
    if not isinstance(value, dict):
        raise HarnessError(f"{where}: not a JSON object.")
    others = {key.lower() for key in value} - Record.model_fields.keys()
    try:
        record = Record.model_validate(value)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        hint = misspelling([key], others) if problem["type"] == "missing" else ""
        raise HarnessError(f"{where}: {key}: {problem['msg'].lower()}.{hint}") from None
    if not (record.actions or record.messages):
        hint = misspelling(["actions", "messages"], others)
        raise HarnessError(f"{where}: it needs a list of actions or of messages.{hint}")
    return record


def _line(**fields: object) -> str:
    return json.dumps(fields) + "\n"
