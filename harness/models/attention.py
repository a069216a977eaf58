"""Attention over one flat row of tokens that holds many sequences.

Every other layer of a transformer treats tokens one by one, so a row with no padding, in which a
shared prefix stands once, needs only its attention replaced. transformers has a hook for that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from harness.models.cpu_attention import attend_in_chunks, visible
from harness.models.fused_attention import FusedAttention, fusable

IMPLEMENTATION = "harness_flat"


class Layout(Protocol):
    """Knows which tokens of the row may see which."""

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """Called once a layer, in order. All four tensors are [tokens, heads, head size]."""


def _flat_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    layout: Layout,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if any(options.get(name) is not None for name in ("softcap", "s_aux")):
        raise NotImplementedError("capped scores or attention sinks")
    q, k, v = (tensor.squeeze(0).transpose(0, 1) for tensor in (query, key, value))
    return layout.attend(q, k, v, scaling, sliding_window).unsqueeze(0), None


# A compiled layer stops at its attention, so that one compilation suits every layout.
AttentionInterface.register(IMPLEMENTATION, torch.compiler.disable(_flat_attention))


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    """By halves, so that long stretches are compared at once."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        same = list(first[low:middle]) == list(second[low:middle])
        low, high = (middle, high) if same else (low, middle - 1)
    return low


@dataclass
class Tree:
    """Sequences in which each shares its prefix with the one before. Sort them to share most."""

    tokens: Tensor
    positions: Tensor
    paths: list[Tensor]
    """For each sequence, where its tokens stand in the row."""
    owned: list[int]
    """For each sequence, how many of its last tokens it added to the row."""

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]], device: torch.device) -> "Tree":
        tokens: list[int] = []
        positions: list[int] = []
        paths, owned = [], []
        previous: Sequence[int] = []
        path = np.empty(0, dtype=np.int64)
        for sequence in sequences:
            shared = common_prefix(previous, sequence)
            owned.append(len(sequence) - shared)
            path = np.concatenate([path[:shared], np.arange(owned[-1]) + len(tokens)])
            paths.append(torch.from_numpy(path).to(device))
            tokens += sequence[shared:]
            positions += range(shared, len(sequence))
            previous = sequence
        row = torch.tensor([tokens, positions], device=device)
        return cls(row[0], row[1], paths, owned)

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        if fusable(q, v):
            return self._fused.attend(q, k, v, scale, window)
        q, k = q.to(v.dtype), k.to(v.dtype)
        lengths = [len(path) for path in self.paths]
        every_path = torch.cat(self.paths)
        keys, values = (t.index_select(0, every_path).split(lengths) for t in (k, v))
        parts = zip(q.split(self.owned), keys, values, strict=True)
        return torch.cat([attend_suffix(*part, scale, window) for part in parts if len(part[0])])

    @cached_property
    def _fused(self) -> FusedAttention:
        return FusedAttention(self.paths, self.owned)


def attend_suffix(
    q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None
) -> Tensor:
    """Causal attention whose queries are the last of its keys."""
    if q.is_cpu:
        return attend_in_chunks(q, k, v, scale, window)
    queries, keys = len(q), len(k)
    mask: Tensor = causal_lower_right(queries, keys)
    if window and keys > window:
        mask = visible(torch.arange(keys - queries, keys, device=q.device), keys, window)
    if not fusable(q, v) or (window and keys > window):
        # Without flash attention, grouped heads would fall to the kernel that stores every score.
        k, v = (tensor.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for tensor in (k, v))
    q, k, v = (tensor.transpose(0, 1).unsqueeze(0) for tensor in (q, k, v))
    out = scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scale, enable_gqa=True)
    return out.squeeze(0).transpose(0, 1)
