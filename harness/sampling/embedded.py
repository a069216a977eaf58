"""Samples in this process, from the learner's own weights, batching across episodes."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field
from random import Random

import torch

from harness.core.errors import HarnessError
from harness.core.types import AdapterVersion
from harness.models.adapters import Adapters
from harness.models.attention import common_prefix
from harness.sampling.base import Request, Sample
from harness.sampling.cache import Extension, FlatCache, NativeCache, SlotCache

TOKENS_PER_PASS = 4096
"""Prompts wait for a later pass beyond this, which bounds the memory of one."""


@dataclass(eq=False)
class _Sequence:
    slot: int
    adapter: AdapterVersion | None
    tokens: list[int] = field(default_factory=list)
    cached: int = 0
    """How many of the tokens the slot holds."""


@dataclass(eq=False)
class _Job:
    request: Request
    sequence: _Sequence
    rng: Random
    result: asyncio.Future[Sample]
    logprobs: list[float] = field(default_factory=list)


class EmbeddedSampler:
    """Each pass advances whichever episodes are waiting, so none waits for another's world."""

    def __init__(self, adapters: Adapters) -> None:
        self._adapters = adapters
        self._backbone = backbone = adapters.backbone
        self._cache: SlotCache = FlatCache(backbone) if backbone.flat else NativeCache(backbone)
        self._sequences: dict[Hashable, _Sequence] = {}
        self._slots: list[_Sequence | None] = []
        self._jobs: list[_Job] = []
        self._worker: asyncio.Task[None] | None = None
        self.tokens_computed = 0

    async def sample(self, request: Request) -> Sample:
        sequence = self._sequences.get(request.episode) or self._admit(request)
        kept = sequence.tokens[: sequence.cached]
        sequence.tokens = list(request.tokens)
        if sequence.adapter != request.adapter or sequence.tokens[:-1][: len(kept)] != kept:
            sequence.adapter, sequence.cached = request.adapter, 0
        result = asyncio.get_running_loop().create_future()
        self._jobs.append(_Job(request, sequence, Random(request.seed), result))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        sample: Sample = await result
        return sample

    def release(self, episode: Hashable) -> None:
        if sequence := self._sequences.pop(episode, None):
            self._slots[sequence.slot] = None
            self._jobs = [job for job in self._jobs if job.sequence is not sequence]
        if not self._sequences:
            self._slots.clear()
            self._cache.clear()  # the learner can use the memory

    def _admit(self, request: Request) -> _Sequence:
        if None not in self._slots:
            self._slots.append(None)
        sequence = _Sequence(self._slots.index(None), request.adapter)
        self._slots[sequence.slot] = self._sequences[request.episode] = sequence
        return sequence

    async def _work(self) -> None:
        while self._jobs:
            try:
                with torch.inference_mode():
                    self._advance()
            except Exception as error:
                for job in self._jobs:
                    if not job.result.done():
                        job.result.set_exception(error)
                self._jobs.clear()
            # Lets finished replies go round their environments and join the next pass.
            await asyncio.sleep(0)

    def _advance(self) -> None:
        self._compact()
        jobs = self._next_jobs()
        adapter = jobs[0].request.adapter
        self._adapters.activate(adapter.name if adapter else None)
        sequences = [job.sequence for job in jobs]
        extensions = [Extension(s.slot, s.cached, s.tokens[s.cached :]) for s in sequences]
        self.tokens_computed += sum(len(extension.tokens) for extension in extensions)
        logits = self._backbone.logits(self._cache.extend(extensions))
        for job, token, logprob in zip(jobs, *_draw(logits, jobs), strict=True):
            sequence, request = job.sequence, job.request
            sequence.cached = len(sequence.tokens)
            sequence.tokens.append(token)
            job.logprobs.append(logprob)
            finished = token in request.stop_tokens
            if (finished or len(job.logprobs) >= request.max_tokens) and not job.result.done():
                reply = sequence.tokens[-len(job.logprobs) :]
                job.result.set_result(Sample(reply, job.logprobs, finished))
        self._jobs = [job for job in self._jobs if not job.result.done()]

    def _next_jobs(self) -> list[_Job]:
        """Those of the oldest job's adapter that fit and do not wait for a prefix."""
        adapter = self._jobs[0].request.adapter
        jobs: list[_Job] = []
        starting: list[_Sequence] = []
        budget = TOKENS_PER_PASS
        for job in self._jobs:
            sequence = job.sequence
            if sequence.adapter != adapter or (budget <= 0 and not job.logprobs):
                continue
            if not sequence.cached and self._backbone.flat:
                if not self._borrow_prefix(sequence, starting):
                    continue
                starting.append(sequence)
            budget -= len(sequence.tokens) - sequence.cached
            jobs.append(job)
        return jobs

    def _borrow_prefix(self, sequence: _Sequence, starting: list[_Sequence]) -> bool:
        """Copy a prefix from another slot. False if one about to be computed is worth a wait."""
        wanted = sequence.tokens[:-1]
        peers = [s for s in self._sequences.values() if s.adapter == sequence.adapter and s.cached]
        ready = [peer for peer in peers if peer.cached >= len(wanted)]
        donor = next((peer for peer in ready if peer.tokens[: len(wanted)] == wanted), None)
        if donor is None:
            if starting and (not peers or any(s.tokens == sequence.tokens for s in starting)):
                return False
            donor = next(iter(peers), None)  # any episode has the system prompt
        if donor is not None:
            sequence.cached = min(donor.cached, common_prefix(donor.tokens, wanted))
            self._cache.copy(donor.slot, sequence.slot, sequence.cached)
        return True

    def _compact(self) -> None:
        """Fill the holes that finished episodes left: attention reads every slot up to the last."""
        while len(self._slots) > len(self._sequences):
            if moving := self._slots.pop():
                hole = self._slots.index(None)
                if moving.cached:
                    self._cache.copy(moving.slot, hole, moving.cached)
                moving.slot, self._slots[hole] = hole, moving


def _draw(logits: torch.Tensor, jobs: list[_Job]) -> tuple[list[int], list[float]]:
    """By inverse CDF from each job's own generator, so a draw does not depend on the batch."""
    draws = [(job.request.temperature, job.rng.random()) for job in jobs]
    temperature, uniform = (
        torch.tensor(draws, dtype=torch.float64).to(logits.device).split(1, dim=1)
    )
    logprobs = (logits / temperature.float()).log_softmax(dim=1)
    cumulative = logprobs.exp().cumsum(dim=1, dtype=torch.float64)
    total = cumulative[:, -1:]
    if not total.isfinite().all():
        raise HarnessError("The model's logits are not finite. Lower the learning rate.")
    tokens = torch.searchsorted(cumulative, uniform * total, right=True)
    return tokens[:, 0].tolist(), logprobs.gather(1, tokens)[:, 0].tolist()
