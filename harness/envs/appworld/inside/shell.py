"""The agent's side: the package's own `execute`, with its HTTP client sending to the worker."""

import importlib
import os
import random
import signal
import traceback
from contextlib import ExitStack
from datetime import datetime
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import httpx
from appworld.apps import get_all_apps
from appworld.common.constants import DB_VERSION
from appworld.common.safety_guard import ALLOWED_MODULE_NAMES
from appworld.common.utils import freeze_time

from harness.envs.appworld.inside import confinement
from harness.envs.appworld.inside.forks import Channel, Serve
from harness.envs.appworld.inside.routes import documented
from harness.envs.appworld.inside.world import Fileless
from harness.envs.appworld.protocol import FAILED, Limits, shorten

MAX_REQUEST_BYTES = 1 << 20
_WARM_UP = "import json\nprint([apis.supervisor.show_profile(a=1)])\napis.phone.login(a=1)['x']"


class _Relay(httpx.BaseTransport):  # type: ignore[misc]
    channel: Channel | None = None

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if self.channel is None:  # while warming up
            return httpx.Response(200, json={})
        body, url = request.read().decode("latin-1"), str(request.url)
        if len(body) + len(url) > MAX_REQUEST_BYTES:
            raise Exception(f"A request may hold {MAX_REQUEST_BYTES} bytes at most.")
        # The package's time-out must not strike between a request and its reply.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        try:
            reply = self.channel.ask([request.method, url, dict(request.headers), body])
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        if "raised" in reply:
            module, name, text = reply["raised"]
            raise type(name, (Exception,), {"__module__": module})(text)
        return httpx.Response(reply["status"], headers=reply["headers"], text=reply["text"])


def prepare(limits: Limits) -> tuple[None, Serve]:
    relay = _Relay()
    world = _world_without_data(relay, limits.seconds)
    for name in ALLOWED_MODULE_NAMES:  # their shared libraries will be out of reach
        importlib.import_module(name)
    state = random.getstate()
    world.execute(_WARM_UP)  # so that no child repeats the lazy imports
    del world.shell.user_ns["apis"]["admin"]
    world.num_interactions = 0
    world.requester.reset_requests()
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
    restrict = confinement.prepare(limits.memory_mb) if limits.confine else None

    def serve(channel: Channel) -> None:
        if restrict:
            restrict()
        freeze_time(datetime.fromisoformat(channel.receive())).start()
        random.setstate(state)
        relay.channel = channel
        channel.send("ready")
        while True:
            channel.send(shorten(_execute(world, channel.receive()), limits.output))

    return None, serve


def _world_without_data(relay: _Relay, seconds: int) -> Any:
    task = SimpleNamespace(
        db_version=DB_VERSION,
        datetime=datetime(2000, 1, 1),
        allowed_apps=get_all_apps(skip_admin=True),
        models_from_db_home_path=None,
        model_collection=SimpleNamespace(from_db_home_path=None),
    )
    client = httpx.Client(transport=relay, base_url="http://testserver", follow_redirects=True)
    stand_ins = {
        "environment.Task.load": task,
        "environment.ModelCollection.load": None,
        "requester.set_local_dbs": None,
        "requester.Requester._get_client": client,
    }
    patch("appworld.requester._get_api_name_to_doc", lambda app, **_: documented(app)).start()
    with ExitStack() as stack:
        for name, result in stand_ins.items():
            stack.enter_context(patch(f"appworld.{name}", return_value=result))
        return Fileless("no_task", timeout_seconds=seconds)


def _execute(world: Any, code: str) -> str:
    try:
        return str(world.execute(code))
    except BaseException as error:  # such as KeyboardInterrupt, which the package lets through
        world.safety_guard.disable()
        return FAILED + traceback.format_exception_only(error)[-1].strip()
    finally:
        world.environment_io.clear()
