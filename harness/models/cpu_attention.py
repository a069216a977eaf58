"""Causal attention on a CPU, where torch's own kernel computes much that is masked."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

QUERIES_PER_CHUNK = 128
_MASK_STEP = 1024


def attend_in_chunks(
    q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None
) -> Tensor:
    """The queries are the last of the keys. Each chunk of them reads keys up to its own end."""
    (queries, heads, size), (keys, kv_heads, _) = q.shape, k.shape
    group = heads // kv_heads
    # The query heads that share a key head pose as positions, so that it is read once.
    rows = q.view(queries, kv_heads, group, size).transpose(0, 1).flatten(1, 2)
    k, v = k.transpose(0, 1), v.transpose(0, 1)
    width = -(-keys // _MASK_STEP) * _MASK_STEP
    mask = _mask(width, group, window, q.dtype)
    parts, start = [], keys - queries
    for chunk in rows.split(QUERIES_PER_CHUNK * group, dim=1):
        end = start + chunk.shape[1] // group
        seen = mask[: chunk.shape[1], width - start : width - start + end]
        parts.append(attend_masked(chunk, k[:, :end], v[:, :end], seen, scale))
        start = end
    attended = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
    return attended.view(kv_heads, queries, group, -1).transpose(0, 1).flatten(1, 2)


def attend_masked(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """Of [batch, positions, head size], with a mask that is added to the scores."""
    if q.dtype != torch.bfloat16:
        return scaled_dot_product_attention(q[None], k[None], v[None], mask, scale=scale)[0]
    # Only whole matrix products use the CPU's bfloat16 instructions; the fused kernel does not.
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    if q.requires_grad:  # or the scores would be kept
        attended: Tensor = checkpoint(
            _products, q, k, v, mask, scale, use_reentrant=False, preserve_rng_state=False
        )
        return attended
    return _products(q, k, v, mask, scale)


def _products(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float) -> Tensor:
    return torch.baddbmm(mask, q, k.mT, alpha=scale).softmax(dim=-1).bmm(v)


@lru_cache(maxsize=8)
@torch.inference_mode(False)  # the learner uses it too
def _mask(width: int, group: int, window: int | None, dtype: torch.dtype) -> Tensor:
    """For a chunk that starts at position `width`; one that starts earlier takes a slice of it."""
    queries = width + torch.arange(QUERIES_PER_CHUNK).repeat_interleave(group)
    return torch.where(visible(queries, width + QUERIES_PER_CHUNK, window), 0, -torch.inf).to(dtype)


def visible(queries: Tensor, keys: int, window: int | None) -> Tensor:
    """Which of the first `keys` positions each query position sees."""
    positions = torch.arange(keys, device=queries.device)
    seen = positions <= queries[..., None]
    return seen & (positions > queries[..., None] - window) if window else seen
