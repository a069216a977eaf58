"""A vLLM server that this run starts."""

import asyncio
import re
import socket
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import aiohttp

from harness.core.errors import HarnessError
from harness.envs.workers import Recipe, Worker
from harness.sampling.settings import VLLM_KEY_VARIABLE
from harness.sampling.vllm import keeper

HOST = "127.0.0.1"
_CAUSE = re.compile(r"\w*(?:Error|Exception|error): (?!.*(?:root cause|stack trace)).+")


class ServerProcess:
    def __init__(
        self, options: Mapping[str, Any], variables: Mapping[str, str], port: int, key: str
    ) -> None:
        self.url = f"http://{HOST}:{port}"
        variables = {
            **variables,
            VLLM_KEY_VARIABLE: key,
            "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
            "VLLM_SERVER_DEV_MODE": "1",  # for /sleep
        }
        flags = {**options, "host": HOST, "port": port, "disable_uvicorn_access_log": True}
        command = [sys.executable, "-P", "-m", "vllm.entrypoints.cli.main", "serve"]
        command += [flags.pop("model"), *_arguments(flags)]
        with tempfile.NamedTemporaryFile(prefix="vllm-", suffix=".log", delete=False) as log:
            self._log, self._keep_log = Path(log.name), False
        recipe = Recipe("vLLM", [sys.executable, "-m", keeper.__name__], 300, 1, variables)
        self._keeper = Worker(recipe)
        self._keeper.call("start", command, log.name)

    async def ready(self, http: aiohttp.ClientSession) -> None:
        while (status := self._keeper.call("exit_status")) is None:
            try:
                async with http.get(f"{self.url}/health") as response:
                    if response.ok:
                        return
            except aiohttp.ClientError:
                pass
            await asyncio.sleep(0.2)
        raise HarnessError(f"A vLLM server exited with status {status}. {self.last_words()}")

    def last_words(self) -> str:
        self._keep_log = True
        causes = _CAUSE.findall(self._log.read_text(errors="replace"))
        where = f"Its log is {self._log}"
        return f"{where}, and says: {causes[-1][:400]}" if causes else f"{where}."

    def close(self) -> None:
        self._keeper.stop()
        if not self._keep_log:
            self._log.unlink(missing_ok=True)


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
