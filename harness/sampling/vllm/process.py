"""A vLLM server that this run starts."""

import asyncio
import re
import shutil
import socket
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

import aiohttp

from harness.core.errors import HarnessError
from harness.core.files import cache_folder, scratch
from harness.envs.workers import WorkerFault, keeper
from harness.sampling.settings import VLLM_KEY_VARIABLE
from harness.sampling.vllm.launch import temporary_files_in

HOST = "127.0.0.1"
PARTING_SECONDS = 10
_CAUSE = re.compile(r"\w*(?:Error|Exception|error): (?!.*(?:root cause|stack trace)).+")


class ServerProcess:
    def __init__(
        self, options: Mapping[str, Any], variables: Mapping[str, str], port: int, key: str
    ) -> None:
        self.url = f"http://{HOST}:{port}"
        self._stack = ExitStack()
        folder = self._stack.enter_context(scratch())
        self._log = folder / "log"
        self._variables = {
            **variables,
            **temporary_files_in(folder),
            VLLM_KEY_VARIABLE: key,
            "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
            "VLLM_SERVER_DEV_MODE": "1",  # for /sleep
        }
        flags = {**options, "host": HOST, "port": port, "disable_uvicorn_access_log": True}
        self._command = [sys.executable, "-P", "-m", "vllm.entrypoints.cli.main", "serve"]
        self._command += [flags.pop("model"), *_arguments(flags)]
        self._start()
        self._stack.callback(self._stop)

    async def ready(self, http: aiohttp.ClientSession) -> None:
        while (status := self._keeper.call("exit_status")) is None:
            if await answers(http, self.url):
                return
        raise HarnessError(f"A vLLM server exited with status {status}. {self.last_words()}")

    def restart(self) -> None:
        self._stop()
        self._start()

    def last_words(self) -> str:
        """Keeps a copy of the log, in place of the last failure's."""
        causes = _CAUSE.findall(self._log.read_text(errors="replace"))
        where = f"Its log is {shutil.copy(self._log, cache_folder() / 'vllm-failure.log')}"
        return f"{where}, and says: {causes[-1][:400]}" if causes else f"{where}."

    def close(self) -> None:
        self._stack.close()

    def _start(self) -> None:
        self._keeper = keeper("vLLM", deadline=300)
        self._keeper.call("start", self._command, self._variables, str(self._log))

    def _stop(self) -> None:
        """Gently at first, so that it frees its shared memory."""
        with suppress(WorkerFault):
            self._keeper.call("terminate", PARTING_SECONDS)
        self._keeper.stop()


async def answers(http: aiohttp.ClientSession, url: str) -> bool:
    """If not, it takes a moment, so that it can be asked in a loop."""
    with suppress(aiohttp.ClientError):
        async with http.get(f"{url}/health", allow_redirects=False) as response:
            if response.status < 500:
                return True
    await asyncio.sleep(0.2)
    return False


def free_ports(count: int) -> list[int]:
    """Held all at once, so that they differ."""
    sockets = [socket.create_server((HOST, 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def _arguments(options: Mapping[str, Any]) -> list[str]:
    arguments = []
    for name, value in options.items():
        if value is not False:
            values = [] if value is True else value if isinstance(value, list) else [value]
            arguments += [f"--{name.replace('_', '-')}", *map(str, values)]
    return arguments
