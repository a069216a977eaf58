"""vLLM's `AsyncLLM`, driven from this process."""

import os
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any
from uuid import uuid4

from harness.core.errors import HarnessError
from harness.core.files import scratch
from harness.sampling.base import Request, Sample
from harness.sampling.vllm.follower import Follower
from harness.sampling.vllm.launch import Launch, temporary_files_in
from harness.sampling.vllm.replica import SCORING, Published, Replica, parameters, whole_sample


class _Engine:
    name = "vLLM"

    def __init__(self, llm: Any) -> None:
        self._llm = llm

    async def sample(self, request: Request, adapter: Published | None) -> Sample:
        (output,) = (await self._generate(request.tokens, parameters(request), adapter)).outputs
        tokens = list(output.token_ids)
        return whole_sample(request, tokens, _chosen(tokens, output.logprobs))

    async def score(self, tokens: Sequence[int], adapter: Published | None) -> list[float]:
        result = await self._generate(tokens, SCORING, adapter)
        return _chosen(tokens[1:], result.prompt_logprobs[1:])

    async def load(self, adapter: Published) -> None:
        await self._llm.add_lora(_lora_request(adapter))

    async def unload(self, adapter: Published) -> None:
        await self._llm.remove_lora(adapter.number)

    async def sleep(self) -> None:
        await self._llm.sleep(level=1)

    async def wake(self) -> None:
        await self._llm.wake_up()

    async def recover(self, fault: HarnessError) -> None:
        """It shares this process, so only a new run is sure to start it afresh."""
        raise HarnessError(f"{str(fault).rstrip('.')}. The same command resumes the run.")

    async def _generate(
        self, tokens: Sequence[int], given: Mapping[str, Any], adapter: Published | None
    ) -> Any:
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        results = self._llm.generate(
            tokens_input(list(tokens)),
            SamplingParams(**given, detokenize=False, output_kind=RequestOutputKind.FINAL_ONLY),
            uuid4().hex,
            lora_request=_lora_request(adapter) if adapter else None,
        )
        return [result async for result in results][-1]


@asynccontextmanager
async def start_engine(launch: Launch) -> AsyncIterator[list[Replica]]:
    options, (variables,) = launch.options(), launch.environments()
    options["worker_extension_cls"] = f"{Follower.__module__}.{Follower.__name__}"
    options["use_tqdm_on_load"] = False
    quiet = {"VLLM_LOGGING_LEVEL": "WARNING", "VLLM_LOGGING_STREAM": "ext://sys.stderr"}
    with scratch() as folder:
        llm = _start(options, quiet | variables | temporary_files_in(folder))
        try:
            await llm.collective_rpc(Follower.die_with.__name__, args=(os.getpid(),))
            yield [_Engine(llm)]
        finally:
            llm.shutdown()
            llm.shutdown = lambda: None  # its finalizer would call it again as Python exits


def _start(options: Mapping[str, Any], variables: Mapping[str, str]) -> Any:
    # The model runs in a child of this process, which takes the environment as it is then.
    with _environment(variables):
        try:
            from vllm.engine.arg_utils import AsyncEngineArgs
            from vllm.v1.engine.async_llm import AsyncLLM

            return AsyncLLM.from_engine_args(AsyncEngineArgs(**options))
        except Exception as error:
            raise HarnessError(f"vLLM did not start: {' '.join(str(error).split())}") from error


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    def become(wanted: Mapping[str, str]) -> None:
        for name in os.environ.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted)

    before = dict(os.environ)
    become(variables)
    try:
        yield
    finally:
        become(before)


def _lora_request(adapter: Published) -> Any:
    from vllm.lora.request import LoRARequest

    return LoRARequest(adapter.name, adapter.number, str(adapter.folder))


def _chosen(tokens: Sequence[int], candidates: Sequence[Mapping[int, Any]]) -> list[float]:
    return [each[token].logprob for token, each in zip(tokens, candidates, strict=True)]
