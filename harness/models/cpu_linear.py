"""A linear layer on a CPU. In float32 on AMD's, MKL leaves AVX-512 unused, and oneDNN uses it."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

MIN_ROWS = 48
LARGE_WEIGHT = 100_000
"""From here, a few rows wait on memory, which MKL reads once for each of them on AMD's."""


def product(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    decoding = len(rows) < MIN_ROWS and torch.is_inference_mode_enabled()
    if decoding and weight.numel() >= LARGE_WEIGHT and rows.dtype == torch.float32 and _is_amd():
        few: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")
        return few
    if len(rows) < MIN_ROWS or rows.dtype != torch.float32 or not _onednn_is_faster():
        return linear(rows, weight, bias)
    out: Tensor = (_Product.apply if torch.is_grad_enabled() else _onednn)(rows, weight)
    return out if bias is None else out + bias


@cache
def _is_amd() -> bool:
    return bool(torch.cpu.get_capabilities().get("sse4a") and torch.backends.mkldnn.is_available())


@cache
def _onednn_is_faster() -> bool:
    return _is_amd() and bool(torch.cpu.get_capabilities().get("avx512_f"))


def _onednn(rows: Tensor, weight: Tensor) -> Tensor:
    # A kernel is built for each number of rows, so there are only eight for each doubling.
    count = len(rows)
    if spare := -count % (1 << (count.bit_length() - 4)):
        rows = pad(rows, (0, 0, 0, spare))
    out: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, None, "none", [], "")
    return out[:count]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(rows if weight.requires_grad else None, weight)
        return _onednn(rows, weight).detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (rows, weight), (for_rows, for_weight) = context.saved_tensors, context.needs_input_grad
        return (
            _onednn(gradient, weight.T.contiguous()) if for_rows else None,
            gradient.T @ rows if for_weight else None,
        )
