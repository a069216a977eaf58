"""vLLM servers as replicas: those that the user names, or else those that we start."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from typing import Any

import aiohttp

from harness.core.errors import HarnessError
from harness.sampling.base import Request, Sample
from harness.sampling.endpoint import Client
from harness.sampling.settings import VLLM_KEY_VARIABLE
from harness.sampling.vllm.launch import Launch
from harness.sampling.vllm.process import ServerProcess, free_ports
from harness.sampling.vllm.replica import (
    SCORING,
    Published,
    Replica,
    parameters,
    whole_sample,
    within,
)

RETRIES = 4
PARTING_SECONDS = 10
_LOAD = "/v1/load_lora_adapter"
_TO_LOAD = (
    "It needs VLLM_ALLOW_RUNTIME_LORA_UPDATING=1, --enable-lora, a large enough --max-lora-rank, "
    "and the run's folder at the same path."
)


class _Server:
    def __init__(self, url: str, client: Client, process: ServerProcess | None = None) -> None:
        self.name = f"The vLLM server at {url}"
        self._url, self._client, self._process = url, client, process
        self._base = ""
        self._loaded: set[Published] = set()

    async def find_model(self, launch: Launch) -> None:
        text = await self._send("GET", "/v1/models")
        try:
            bases = [card for card in json.loads(text)["data"] if not card["parent"]]
            names = {launch.name, str(launch.model.resolve())}
            ours = next((card for card in bases if names & {card["id"], card["root"]}), None)
            context = int(ours["max_model_len"]) if ours else 0
        except (ValueError, LookupError, TypeError):
            raise HarnessError(f"{self._url} does not list its models as vLLM does.") from None
        if ours is None:
            raise HarnessError(
                f"{self.name} serves {', '.join(card['id'] for card in bases)}, not {launch.name}. "
                f"If that is the same model, give it --served-model-name {launch.name}."
            )
        if context < launch.context:
            raise HarnessError(
                f"{self.name} has a context of {context}. "
                f"Give it --max-model-len {launch.context}, or lower agent.max_context."
            )
        self._base = ours["id"]

    async def sample(self, request: Request, adapter: Published | None) -> Sample:
        given = parameters(request) | {"return_token_ids": True, "return_tokens_as_token_ids": True}
        choice = await self._complete(request.tokens, given, adapter)
        return whole_sample(request, choice["token_ids"], choice["logprobs"]["token_logprobs"])

    async def score(self, tokens: Sequence[int], adapter: Published | None) -> list[float]:
        candidates = (await self._complete(tokens, SCORING, adapter))["prompt_logprobs"]
        return [candidates[at][str(tokens[at])]["logprob"] for at in range(1, len(tokens))]

    async def load(self, adapter: Published) -> None:
        self._loaded.add(adapter)
        body = {"lora_name": adapter.name, "lora_path": str(adapter.folder)}
        await self._send("POST", _LOAD, body)

    async def unload(self, adapter: Published) -> None:
        self._loaded.remove(adapter)
        await self._send("POST", "/v1/unload_lora_adapter", {"lora_name": adapter.name})

    async def sleep(self) -> None:
        if self._process:
            await self._send("POST", "/sleep?level=1")

    async def wake(self) -> None:
        if self._process:
            await self._send("POST", "/wake_up")

    async def leave(self) -> None:
        """As it was found, if it still answers."""
        with suppress(HarnessError, TimeoutError):
            async with asyncio.timeout(PARTING_SECONDS):
                for adapter in list(self._loaded):
                    await self.unload(adapter)

    async def _complete(
        self, tokens: Sequence[int], given: Mapping[str, Any], adapter: Published | None
    ) -> Any:
        body = {"model": adapter.name if adapter else self._base, "prompt": list(tokens), **given}
        return json.loads(await self._send("POST", "/v1/completions", body))["choices"][0]

    async def _send(self, method: str, path: str, body: object = None) -> str:
        try:
            status, text = await self._client.send(method, self._url + path, body)
            if status != 200:
                raise self._client.failure(self._url + path, f"HTTP {status}: {text}")
        except HarnessError as error:
            advice = _TO_LOAD if path == _LOAD else ""
            advice = self._process.last_words() if self._process else advice
            raise HarnessError(f"{str(error).rstrip('.')}. {advice}".strip()) from None
        return text


@asynccontextmanager
async def open_servers(launch: Launch) -> AsyncIterator[list[Replica]]:
    async with AsyncExitStack() as stack:
        # The agent loop bounds the requests in flight, and the sampler their time.
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
        http = aiohttp.ClientSession(connector=connector, timeout=timeout)
        await stack.enter_async_context(http)
        servers = []
        for url in launch.settings.urls:
            servers.append(_Server(url, Client(http, RETRIES, VLLM_KEY_VARIABLE)))
            stack.push_async_callback(servers[-1].leave)
        if not servers:
            key = secrets.token_hex(16)  # other users of the machine can reach a loopback port
            for process in await _start(launch, key, http, stack):
                client = Client(http, RETRIES, VLLM_KEY_VARIABLE, key)
                servers.append(_Server(process.url, client, process))
        for server in servers:
            await within(launch.settings.timeout, server, server.find_model(launch))
        yield list(servers)


async def _start(
    launch: Launch, key: str, http: aiohttp.ClientSession, stack: AsyncExitStack
) -> list[ServerProcess]:
    options, environments = launch.options(), launch.environments()
    processes = [
        stack.enter_context(closing(ServerProcess(options, variables, port, key)))
        for variables, port in zip(environments, free_ports(len(environments)), strict=True)
    ]
    deadline = asyncio.get_running_loop().time() + launch.settings.timeout
    for process in processes:
        try:
            async with asyncio.timeout_at(deadline):
                await process.ready(http)
        except TimeoutError:
            raise HarnessError(
                f"A vLLM server did not start within sampler.timeout. {process.last_words()}"
            ) from None
    return processes
