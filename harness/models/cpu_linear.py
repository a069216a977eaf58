"""A linear layer on a CPU. In float32 on AMD's, MKL leaves AVX-512 unused, and oneDNN uses it."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

MIN_ROWS = 48
MIN_WIDTH = 512


def speed_up_decoding(model: torch.nn.Module) -> None:
    """For the head, and for layers that have no adapter yet."""
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.in_features >= MIN_WIDTH and _is_amd():
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def product(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if _waits_on_memory(rows, weight):
        return _onednn_linear(rows, weight, bias)
    if len(rows) < MIN_ROWS or rows.dtype != torch.float32 or not _onednn_is_faster():
        return linear(rows, weight, bias)
    out: Tensor = (_Product.apply if torch.is_grad_enabled() else _onednn)(rows, weight)
    return out if bias is None else out + bias


def _forward(layer: torch.nn.Linear, x: Tensor) -> Tensor:
    compute = _onednn_linear if _waits_on_memory(x, layer.weight) else linear
    return compute(x, layer.weight, layer.bias)


def _waits_on_memory(x: Tensor, weight: Tensor) -> bool:
    """With a few rows and a large weight, MKL on AMD's spends most of its time copying that."""
    few = x.numel() < MIN_ROWS * x.shape[-1] and torch.is_inference_mode_enabled()
    return few and weight.shape[1] >= MIN_WIDTH and x.dtype == torch.float32 and _is_amd()


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    out: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    return out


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
    return _onednn_linear(rows, weight, None)[:count]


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
