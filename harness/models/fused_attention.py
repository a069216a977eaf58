"""Attention over a flat row in a few CUDA kernels, however many sequences it holds."""

import inspect
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import pad, scaled_dot_product_attention

BUCKET = 1024
"""cuDNN builds a plan for each shape, so its lengths are padded to multiples of this."""
MIN_CUDNN_KEYS = 4096
CUDNN_ADVANTAGE = 1.5
"""How many scores cuDNN may compute for each that is needed, and still beat flash attention."""
KEYS_PER_CALL = 2**17
"""Each sequence brings its own copy of a shared prefix; this bounds the backward pass's memory."""

# torch 2.11 takes grouped heads unasked; later versions must be told.
_GROUPED: dict[str, Any] = (
    {"enable_gqa": True} if "enable_gqa" in inspect.signature(varlen_attn).parameters else {}
)


def fusable(q: Tensor, v: Tensor) -> bool:
    """Whether flash attention takes these tensors."""
    if not q.is_cuda or v.dtype == torch.float32 or _generation(q.device) < 8:
        return False
    size = q.shape[-1]
    return size == v.shape[-1] and size % 8 == 0 and size <= 192


@cache
def _generation(device: torch.device) -> int:
    return torch.cuda.get_device_capability(device)[0]


class _Suffix(NamedTuple):
    """A sequence, whose last tokens are the queries."""

    queries: int
    path: Tensor

    @property
    def padded(self) -> int:
        return len(self.path) + -len(self.path) % BUCKET

    @property
    def suits_cudnn(self) -> bool:
        keys = len(self.path)
        needed = keys**2 - (keys - self.queries) ** 2
        return keys >= MIN_CUDNN_KEYS and self.padded**2 <= CUDNN_ADVANTAGE * needed


class _Square:
    """One long sequence on cuDNN, which skips masked blocks only when they form a square."""

    def __init__(self, suffix: _Suffix) -> None:
        self.queries, self.key_rows = suffix
        self._padded = suffix.padded

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        start, end = len(k) - len(q), len(k)
        q, k, v = (
            _padded(tensor, before, self._padded - end).unsqueeze(0).transpose(1, 2)
            for tensor, before in ((q, start), (k, 0), (v, 0))
        )
        kernels = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION]
        with sdpa_kernel(kernels, set_priority=True):
            out = scaled_dot_product_attention(
                q, k, v, is_causal=True, scale=scale, enable_gqa=True
            )
        out = out.transpose(1, 2).squeeze(0)
        return out if end - start == len(out) else out[start:end]


def _padded(rows: Tensor, before: int, after: int) -> Tensor:
    """Even padding or slicing by nothing would cost a copy."""
    return pad(rows, (0, 0, 0, 0, before, after)) if before or after else rows


class _Ragged:
    """Neighbouring sequences in one flash-attention call, which aligns queries to the last key."""

    def __init__(self, run: Sequence[_Suffix], window: int | None) -> None:
        queries, paths = zip(*run, strict=True)
        keys = [len(path) for path in paths]
        self.queries, self.key_rows = sum(queries), torch.cat(paths)
        starts = [[0, *accumulate(lengths)] for lengths in (queries, keys)]
        bounds = self.key_rows.new_tensor(starts, dtype=torch.int32)
        self._sizes: tuple[Any, ...] = (*bounds, max(queries), max(keys))
        self._window = (window - 1 if window else -1, 0)

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        out = varlen_attn(q, k, v, *self._sizes, scale=scale, window_size=self._window, **_GROUPED)
        return cast(Tensor, out)


class FusedAttention:
    """Plans the kernels for a row once, and runs them in each layer."""

    def __init__(self, paths: Sequence[Tensor], owned: Sequence[int]) -> None:
        self._suffixes = [_Suffix(*pair) for pair in zip(owned, paths, strict=True) if pair[0]]
        self._plans: dict[int | None, list[_Square | _Ragged]] = {}

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        if window not in self._plans:
            self._plans[window] = self._plan(window, q.device)
        calls, dtype = self._plans[window], v.dtype
        q = q.to(dtype)  # autocast may have left a norm's output in float32
        if len(calls) == 1 and len(calls[0].key_rows) == len(k):  # nothing is shared
            return calls[0](q, k.to(dtype), v, scale)
        stores = k.float(), v.float()  # so that a shared key sums its many gradients in float32
        parts = []
        for call, queries in zip(calls, q.split([call.queries for call in calls]), strict=True):
            k, v = (store.index_select(0, call.key_rows).to(dtype) for store in stores)
            parts.append(call(queries, k, v, scale))
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _plan(self, window: int | None, device: torch.device) -> list[_Square | _Ragged]:
        cudnn = not window and _generation(device) >= 9
        ends = accumulate(len(suffix.path) for suffix in self._suffixes)
        kinds = (
            (cudnn and suffix.suits_cudnn, end // KEYS_PER_CALL)
            for suffix, end in zip(self._suffixes, ends, strict=True)
        )
        calls: list[_Square | _Ragged] = []
        for (square, _), group in groupby(zip(kinds, self._suffixes, strict=True), itemgetter(0)):
            run = [suffix for _, suffix in group]
            calls += map(_Square, run) if square else [_Ragged(run, window)]
        return calls
