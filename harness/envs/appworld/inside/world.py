"""The apps' side: a task's databases, which answer API calls and are graded."""

import gc
import json
import random
from typing import Any
from unittest.mock import patch
from urllib.parse import unquote

import httpx
import jwt
from appworld import AppWorld, evaluate_task
from appworld.apps import build_main_app, get_all_apps
from appworld.collections.api_docs import ApiDocCollection
from appworld.common.utils import freeze_time
from sqlalchemy.orm import configure_mappers
from starlette.testclient import TestClient

from harness.envs.appworld.inside import threadless
from harness.envs.appworld.inside.forks import Channel, Serve
from harness.envs.appworld.inside.journal import Journal
from harness.envs.appworld.inside.routes import Undocumented, documented, resolve
from harness.envs.appworld.protocol import COMPLETE

_HEADERS = ("authorization", "content-type")


class Fileless(AppWorld):  # type: ignore[misc]
    """It writes no logs and no copies of its databases."""

    def _prepare_directories(self) -> None: ...

    def _save_state(self, directory: str) -> None: ...

    def save_logs(self) -> None: ...


def warm_up() -> None:
    """What every task would otherwise load for itself. None of it is a task's data."""
    import pytest  # noqa: F401  (the evaluator's assertions use it)

    threadless.install()
    for app in get_all_apps():
        documented(app)
    configure_mappers()
    apps = tuple(get_all_apps(skip_admin=True))
    ApiDocCollection.load(load_apps=apps, include_response_schemas=True)
    client = TestClient(build_main_app(list(apps)))
    for app in apps:
        client.get(f"/{app}/")
    with freeze_time():  # it searches every module, and remembers them
        gc.freeze()


def prepare(task_id: str) -> tuple[dict[str, Any], Serve]:
    world = World(task_id)
    task = world.official.task
    report = {
        "instruction": task.instruction,
        "supervisor": dict(task.supervisor),
        "datetime": task.datetime.isoformat(),
        "app_descriptions": task.app_descriptions,
    }
    return report, world.serve


class World:
    def __init__(self, task_id: str) -> None:
        self.official = Fileless(task_id)
        self._random = random.getstate()
        self._client = self.official.requester.client
        self._journal = Journal(self.official.task.model_collection, self.official.models)
        self._hidden = self._completed = self._wrote = False
        self._evaluate()  # here, an error is the data's and not the agent's
        self.official.task_completed()
        _accept_only_issued_tokens()

    def serve(self, channel: Channel) -> None:
        random.setstate(self._random)
        while True:
            method, *arguments = channel.receive()
            channel.send(getattr(self, method)(*arguments))

    def hide(self) -> None:
        self._hidden = True
        self._journal.hide_instruction()

    def call(self, method: str, url: str, headers: dict[str, str], body: str) -> dict[str, Any]:
        writes = self._journal.writes()
        try:
            request = httpx.Request(
                method,
                httpx.URL("http://testserver", raw_path=httpx.URL(url).raw_path),
                headers={name: headers[name] for name in _HEADERS if name in headers},
                content=body.encode("latin-1"),
            )
            api, in_path = resolve(request.method, unquote(request.url.path))  # as the client will
            response = self._client.send(request, follow_redirects=False)
        except Undocumented as refusal:
            return {"status": 404, "headers": {}, "text": json.dumps({"message": str(refusal)})}
        except Exception as error:  # an app's own errors reach the agent, as in the package
            return {"raised": [type(error).__module__, type(error).__qualname__, str(error)]}
        finally:
            wrote = self._journal.writes() != writes
            self._wrote |= wrote
        if response.status_code == 200:
            self._completed |= api == COMPLETE
            if self._hidden:
                self._journal.record(api, in_path, response, wrote)
        location = {name: response.headers[name] for name in {"location"} & set(response.headers)}
        return {"status": response.status_code, "headers": location, "text": response.text}

    def end_turn(self) -> dict[str, Any]:
        turn: dict[str, Any] = {"completed": self._completed, "wrote": self._wrote}
        if self._hidden:
            turn["state"] = self._journal.end_turn(self._wrote)
        self._completed = self._wrote = False
        return turn

    def grade(self) -> tuple[bool, float]:
        try:
            tests = self._evaluate()
        except Exception:  # the agent left a state that the task's tests cannot even read
            return False, 0.0
        return tests.success, tests.pass_percentage

    def _evaluate(self) -> Any:
        """The package grades the live databases, but would reload their write counts from disk."""
        try:
            with (
                patch("appworld.collections.models.ModelHashHandler.load"),
                patch("appworld.evaluator.build_fail_trace", return_value=""),
            ):
                return evaluate_task(self.official.task_id, "memory", save_report=False)
        finally:
            self.official.models.reset_db_home_path()


def _accept_only_issued_tokens() -> None:
    """The apps sign with a fixed key, so code could otherwise sign in as anyone."""
    issued, encode, decode = set(), jwt.encode, jwt.decode

    def issue(*arguments: Any, **options: Any) -> Any:
        issued.add(token := encode(*arguments, **options))
        return token

    def accept(token: str, *arguments: Any, **options: Any) -> Any:
        payload = decode(token, *arguments, **options)
        if token not in issued:
            raise jwt.InvalidSignatureError("Signature verification failed")
        return payload

    patch.multiple(jwt, encode=issue, decode=accept).start()
