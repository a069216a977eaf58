"""The sampler interface."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, Protocol

from harness.core.types import AdapterVersion


class Sampling(NamedTuple):
    temperature: float = 1.0
    """0 is greedy."""
    top_p: float = 1.0
    top_k: int = 0
    """0 keeps every token. It applies before `top_p`."""


class Request(NamedTuple):
    episode: Hashable
    """The same for every turn of an episode, so that its cache can be kept."""
    tokens: Sequence[int]
    adapter: AdapterVersion | None
    seed: int
    max_tokens: int
    stop_tokens: frozenset[int]
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    enough: Callable[[Sequence[int]], bool] | None = None
    """Whether the caller would drop all after these tokens. A sampler may then stop early."""


class Sample(NamedTuple):
    tokens: list[int]
    logprobs: list[float]
    """Under the distribution that was sampled: after the temperature and any truncation."""
    finished: bool
    """Whether it ended on a stop token, which is then the last token, or ran out of tokens."""


class Sampler(Protocol):
    async def sample(self, request: Request) -> Sample: ...

    def release(self, episode: Hashable) -> None:
        """The episode is over."""


class ScriptedSampler:
    """Gives one episode replies fixed beforehand, and then runs out of tokens."""

    def __init__(self, replies: Iterable[list[int]]) -> None:
        self._replies = iter(replies)

    async def sample(self, request: Request) -> Sample:
        tokens = next(self._replies, [])
        return Sample(tokens, [0.0] * len(tokens), finished=bool(tokens))

    def release(self, episode: Hashable) -> None:
        pass
