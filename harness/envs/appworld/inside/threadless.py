"""The package's test client without its threads, which are slow and would not survive a fork.

The apps never wait for anything, so a request's coroutine runs to its end in one step.
"""

from collections.abc import Callable, Coroutine
from typing import Any
from unittest.mock import patch

from starlette.testclient import TestClient


class _Portal:
    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        result = function(*arguments)
        if not isinstance(result, Coroutine):
            return result
        try:
            result.send(None)
        except StopIteration as stop:
            return stop.value
        raise RuntimeError("An API waited for something.")


async def _run_here(function: Callable[..., Any], *arguments: object, **options: object) -> Any:
    return function(*arguments)


def install() -> None:
    patch.multiple(TestClient, portal=_Portal(), __enter__=lambda self: self).start()
    for name in ("anyio.to_thread.run_sync", "fastapi_login.fastapi_login.run_sync"):
        patch(name, _run_here).start()
