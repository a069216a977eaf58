"""Samples in this process, from the learner's own weights, batching across episodes."""

import asyncio
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from random import Random

import torch

from harness.core.errors import HarnessError
from harness.core.types import AdapterVersion
from harness.models.adapters import Adapters
from harness.models.attention import common_prefix
from harness.models.backbone import Backbone
from harness.sampling.base import Request, Sample
from harness.sampling.block_cache import BlockCache
from harness.sampling.cache import Extension, FlatCache, NativeCache, SlotCache

TOKENS_PER_PASS = 4096
"""Prompts wait for a later pass beyond this, which bounds the memory of one."""
LEAST_CACHE_BYTES = 3 * 2**29
HEADROOM = 1.5
"""An episode is let in only if all could grow by this much, so that few are put out again."""
SMALL_TOKEN_BYTES = 2**14
"""With fewer keys and values a token, reading unused ones costs less than keeping blocks."""
CPU_LOGITS_PER_DRAW = 2**18
"""More would leave the processor's cache, and each copy would need fresh pages."""
_NO_SLOT = -1
_NEVER = -80
"""A log-probability that no draw reaches. Below it, a CPU's `exp` is six times slower."""


@dataclass(eq=False)
class _Sequence:
    adapter: AdapterVersion | None
    slot: int = _NO_SLOT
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

    def __init__(self, adapters: Adapters, cache_gib: float | None = None) -> None:
        self._adapters = adapters
        self._backbone = backbone = adapters.backbone
        budget = cache_gib * 2**30 if cache_gib else _usual_cache_bytes(backbone)
        self._capacity = int(budget // backbone.cached_bytes)
        """In positions. One episode runs whatever its length."""
        self._cache = _cache_for(backbone)
        self._sequences: dict[Hashable, _Sequence] = {}
        """Those that have a slot, from the oldest."""
        self._slots: list[_Sequence | None] = []
        self._jobs: list[_Job] = []
        self._waiting: list[_Job] = []
        self._worker: asyncio.Task[None] | None = None
        self.tokens_computed = 0

    async def sample(self, request: Request) -> Sample:
        sequence = self._sequences.get(request.episode) or _Sequence(request.adapter)
        kept = sequence.tokens[: sequence.cached] if sequence.adapter == request.adapter else []
        sequence.tokens, sequence.adapter = list(request.tokens), request.adapter
        shared = common_prefix(kept, sequence.tokens[:-1])
        # A recurrent state cannot be cut short.
        sequence.cached = shared if self._backbone.flat or shared == len(kept) else 0
        result = asyncio.get_running_loop().create_future()
        job = _Job(request, sequence, Random(request.seed), result)
        (self._waiting if sequence.slot == _NO_SLOT else self._jobs).append(job)
        self._admit()
        sample: Sample = await result
        return sample

    def release(self, episode: Hashable) -> None:
        self._vacate(episode)
        self._waiting = [job for job in self._waiting if job.request.episode != episode]
        if not self._sequences:
            self._slots.clear()
            self._cache.clear()  # the learner can use the memory
        self._admit()

    def _admit(self) -> None:
        """Give slots to waiting jobs, in their order, while there is room."""
        while self._waiting:
            job = self._waiting[0]
            wanted = HEADROOM * self._cache.room([*self._lengths(), len(job.sequence.tokens)])
            if self._sequences and wanted > self._capacity:
                break
            if None not in self._slots:
                self._slots.append(None)
            job.sequence.slot = slot = self._slots.index(None)
            self._slots[slot] = self._sequences[job.request.episode] = job.sequence
            self._jobs.append(self._waiting.pop(0))
        if self._jobs and (self._worker is None or self._worker.done()):
            self._worker = self._jobs[0].result.get_loop().create_task(self._work())

    def _make_room(self) -> None:
        """The youngest episodes wait, and are computed again, when the others outgrow the cache."""
        while len(self._sequences) > 1 and self._cache.room(self._lengths()) > self._capacity:
            self._waiting[:0] = self._vacate(next(reversed(self._sequences)))
        self._compact()
        self._cache.fit(len(self._slots), max(self._lengths(), default=0), self._capacity)

    def _vacate(self, episode: Hashable) -> list[_Job]:
        """Gives the job that it was in the middle of, if any."""
        sequence = self._sequences.pop(episode, None)
        if sequence is None:
            return []
        self._slots[sequence.slot] = None
        sequence.slot, sequence.cached = _NO_SLOT, 0
        stopped = [job for job in self._jobs if job.sequence is sequence]
        self._jobs = [job for job in self._jobs if job.sequence is not sequence]
        return stopped

    def _lengths(self) -> list[int]:
        return [len(sequence.tokens) for sequence in self._sequences.values()]

    async def _work(self) -> None:
        while self._jobs:
            try:
                with torch.inference_mode():
                    self._advance()
            except Exception as error:
                for job in (*self._jobs, *self._waiting):
                    if not job.result.done():
                        job.result.set_exception(error)
                self._jobs, self._waiting = [], []
            # Lets finished replies go round their environments and join the next pass.
            await asyncio.sleep(0)

    def _advance(self) -> None:
        self._make_room()
        if not self._jobs:
            return
        jobs = self._next_jobs()
        adapter = jobs[0].request.adapter
        self._adapters.activate(adapter.name if adapter else None)
        sequences = [job.sequence for job in jobs]
        extensions = [Extension(s.slot, s.cached, s.tokens[s.cached :]) for s in sequences]
        self.tokens_computed += sum(len(extension.tokens) for extension in extensions)
        logits = self._backbone.logits(self._cache.extend(extensions))
        size = max(1, CPU_LOGITS_PER_DRAW // logits.shape[1]) if logits.is_cpu else len(jobs)
        parts = (slice(start, start + size) for start in range(0, len(jobs), size))
        drawn = [pair for part in parts for pair in _draw(logits[part], jobs[part])]
        for job, (token, logprob) in zip(jobs, drawn, strict=True):
            sequence, request = job.sequence, job.request
            sequence.cached = len(sequence.tokens)
            sequence.tokens.append(token)
            job.logprobs.append(logprob)
            finished = token in request.stop_tokens
            reply = sequence.tokens[-len(job.logprobs) :]
            over = len(reply) >= request.max_tokens or (request.enough and request.enough(reply))
            if (finished or over) and not job.result.done():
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


def _cache_for(backbone: Backbone) -> SlotCache:
    if not backbone.flat:
        return NativeCache(backbone)
    small = backbone.model.dtype == torch.float32 and backbone.cached_bytes < SMALL_TOKEN_BYTES
    in_blocks = backbone.device.type == "cpu" and not small
    return BlockCache(backbone) if in_blocks else FlatCache(backbone)


def _usual_cache_bytes(backbone: Backbone) -> float:
    """On a CPU it depends on the model alone, so that runs repeat on a machine of another size."""
    if backbone.device.type == "cuda":
        return float(torch.cuda.get_device_properties(backbone.device).total_memory) / 4
    return max(LEAST_CACHE_BYTES, float(backbone.model.get_memory_footprint()) / 3)


def _draw(logits: torch.Tensor, jobs: list[_Job]) -> Iterator[tuple[int, float]]:
    """By inverse CDF from each job's own generator, so a draw does not depend on the batch."""
    draws = [(job.request.temperature or 1.0, job.rng.random()) for job in jobs]
    temperature, uniform = (
        torch.tensor(draws, dtype=torch.float64).to(logits.device).split(1, dim=1)
    )
    scaled = logits / temperature.float()
    truncated: dict[tuple[int, float], list[int]] = {}
    for row, job in enumerate(jobs):
        most = job.request.top_k if job.request.temperature else 1  # greedy
        if most or job.request.top_p < 1:
            truncated.setdefault((most, job.request.top_p), []).append(row)
    for limits, rows in truncated.items():
        scaled[rows] = _truncated(scaled[rows], *limits)
    logprobs = scaled.log_softmax(dim=1)
    chances = logprobs.clamp(min=_NEVER).exp().masked_fill_(logprobs < _NEVER, 0)
    cumulative = chances.cumsum(dim=1, dtype=torch.float64)
    total = cumulative[:, -1:]
    if not total.isfinite().all():
        raise HarnessError("The model's logits are not finite. Lower the learning rate.")
    tokens = torch.searchsorted(cumulative, uniform * total, right=True)
    return zip(tokens[:, 0].tolist(), logprobs.gather(1, tokens)[:, 0].tolist(), strict=True)


def _truncated(logits: torch.Tensor, top_k: int, top_p: float) -> torch.Tensor:
    """By top-k, unless that is 0, and then by top-p."""
    size = logits.shape[1]
    best, tokens = logits.topk(min(top_k or size, size))
    chances = best.softmax(dim=1)
    best.masked_fill_(chances.cumsum(dim=1) - chances >= top_p, -torch.inf)
    return torch.full_like(logits, -torch.inf).scatter_(1, tokens, best)
