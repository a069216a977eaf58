"""What the sampler asks of one vLLM engine, wherever that runs."""

import asyncio
from collections.abc import Awaitable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from harness.core.errors import HarnessError
from harness.sampling.base import Request, Sample

SCORING: dict[str, Any] = {"max_tokens": 1, "prompt_logprobs": 0}


class Refusal(HarnessError):
    """No restart would change it."""


class Published(NamedTuple):
    """One version of an adapter. No part is used twice, or a stale prefix cache could be."""

    name: str
    number: int
    folder: Path


class Replica(Protocol):
    name: str

    async def sample(self, request: Request, adapter: Published | None) -> Sample: ...

    async def score(self, tokens: Sequence[int], adapter: Published | None) -> list[float]:
        """The log-probability of each token but the first."""

    async def load(self, adapter: Published) -> None: ...

    async def unload(self, adapter: Published) -> None: ...

    async def sleep(self) -> None: ...

    async def wake(self) -> None: ...

    async def recover(self, fault: HarnessError) -> None:
        """Be awake and have its adapters again, or else raise."""


async def within[T](seconds: float, replica: Replica, call: Awaitable[T]) -> T:
    """Makes one message of a hang, and of whatever vLLM raises or wrongly replies."""
    try:
        return await asyncio.wait_for(call, seconds)
    except HarnessError:
        raise
    except TimeoutError:
        raise HarnessError(f"{replica.name} gave no answer within sampler.timeout.") from None
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:400]
        raise HarnessError(f"{replica.name} failed with {cause}") from error


def parameters(request: Request) -> dict[str, Any]:
    """Even the neutral ones, since a server may have taken other defaults from the model."""
    return {
        "max_tokens": request.max_tokens,
        "seed": request.seed,
        "temperature": request.temperature,
        "stop_token_ids": sorted(request.stop_tokens),
        "ignore_eos": True,
        "logprobs": 0,
        "top_p": request.top_p,
        "top_k": request.top_k,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
    }


def whole_sample(request: Request, tokens: list[int], logprobs: list[float]) -> Sample:
    """An aborted reply must not pass for one that ran out of tokens."""
    finished = bool(tokens) and tokens[-1] in request.stop_tokens
    if len(logprobs) != len(tokens) or not (finished or len(tokens) == request.max_tokens):
        raise ValueError(f"it broke off a reply after {len(tokens)} tokens")
    return Sample(tokens, logprobs, finished)
