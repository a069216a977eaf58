"""What self-play needs to know of a world: its changes, the calls made, and the answer given."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import httpx
from appworld.common.utils import answer_to_text

from harness.envs.appworld.inside.changes import Database, changes
from harness.envs.appworld.protocol import COMPLETE, fact

_NO_INSTRUCTION = "See the conversation."
_SECRET = re.compile("access_token|^password$")
_ECHO = "supervisor.show_active_task"
"""It repeats the answer that was given."""


class Journal:
    def __init__(self, start: Any, end: Any) -> None:
        start.reset_db_home_path()
        before = {app: models.SQLModel.db.connection for app, models in start.items()}
        end.reset_db_home_path()
        self._databases = {app: Database(app, before[app], end[app]) for app in before}
        self._calls: list[tuple[str, list[str], bool]] = []
        self._results: set[str] = set()
        self._answer: Any = None

    def writes(self) -> int:
        return sum(database.writes() for database in self._databases.values())

    def hide_instruction(self) -> None:
        connection = self._databases["supervisor"].connection
        connection.execute("UPDATE tasks SET instruction = ?", [_NO_INSTRUCTION])
        connection.commit()

    def record(
        self, api: str, in_path: dict[str, Any], response: httpx.Response, wrote: bool
    ) -> None:
        arguments = _arguments(response.request) | in_path
        facts = [fact(name, value) for name, value in arguments.items() if not _SECRET.search(name)]
        self._calls.append((api, sorted(facts), wrote))
        if api == COMPLETE:
            self._answer = arguments.get("answer")
        elif api != _ECHO:
            self._results.update(map(_normal, _scalars(response.json())))

    def end_turn(self, wrote: bool) -> dict[str, Any]:
        """This turn's calls, the answer, and all the changes if any is new."""
        calls, self._calls = self._calls, []
        state: dict[str, Any] = {"calls": calls, "answer": self._describe_answer()}
        if wrote:
            apps = self._databases.keys() - {"supervisor", "admin"}
            state["changes"] = changes({app: self._databases[app] for app in sorted(apps)})
        return state

    def _describe_answer(self) -> tuple[list[str], bool] | None:
        parts = sorted(map(_normal, _scalars(self._answer)))
        if not any(parts):
            return None
        patterns = [re.compile(rf"(?<!\w){re.escape(part)}(?!\w)") for part in parts]
        observed = all(any(map(pattern.search, self._results)) for pattern in patterns)
        return parts, observed


def _arguments(request: httpx.Request) -> dict[str, Any]:
    arguments = dict(request.url.params)
    with suppress(ValueError, TypeError, RecursionError):  # not every body is a JSON object
        arguments |= json.loads(request.content)
    return arguments


def _normal(value: object) -> str:
    """As the evaluator compares answers."""
    return str(answer_to_text(str(value)))


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _scalars(part)
    elif value is not None:
        yield value
