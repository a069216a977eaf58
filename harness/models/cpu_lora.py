"""LoRA's forward pass on a CPU, in fewer passes over memory than PEFT's own."""

from functools import cached_property
from typing import Any

import torch
from peft.tuners.lora import Linear
from torch import Tensor
from torch.nn.functional import linear

from harness.models.cpu_linear import product

FEW_ROWS = 64
"""Up to here, rounding an adapter to the base's precision costs more than it saves."""
SMALL_LAYER = 4
"""A float32 layer of up to this many times its adapter's size is quicker with the two added up."""


def switch(model: Any, adapter: str | None) -> None:
    """Make each plain LoRA layer compute with the adapter as it now is, or with none."""
    for layer in model.modules():
        if isinstance(layer, Linear) and isinstance(layer.base_layer, torch.nn.Linear):
            compute = _Adapted(layer, adapter) if adapter else _Plain(layer)
            layer.forward = compute  # type: ignore[method-assign]


class _Plain:
    def __init__(self, layer: Any) -> None:
        self._base = layer.base_layer

    def __call__(self, x: Tensor) -> Tensor:
        return self._of_rows(x.flatten(0, -2)).view(*x.shape[:-1], -1)

    def _of_rows(self, rows: Tensor) -> Tensor:
        return product(rows, self._base.weight, self._base.bias)


class _Adapted(_Plain):
    def __init__(self, layer: Any, adapter: str) -> None:
        super().__init__(layer)
        self._down: Tensor = layer.lora_A[adapter].weight
        self._up: Tensor = layer.lora_B[adapter].weight
        self._scale: float = layer.scaling[adapter]
        weight, size = self._base.weight, self._down.numel() + self._up.numel()
        # Never in bfloat16, which would round most of a young adapter away.
        self._adds_up = weight.dtype == torch.float32 and weight.numel() <= SMALL_LAYER * size

    def _of_rows(self, rows: Tensor) -> Tensor:
        if self._adds_up:
            weight = self._sum_for_sampling if torch.is_inference_mode_enabled() else self._sum()
            return product(rows, weight, self._base.bias)
        out, down, up = super()._of_rows(rows), self._down, self._up
        if len(rows) <= FEW_ROWS:
            low = linear(rows.float(), down)
            return torch.addmm(out.float(), low, up.T, alpha=self._scale).to(rows.dtype)
        return out.addmm_(linear(rows, down.to(rows.dtype)), up.to(rows.dtype).T, alpha=self._scale)

    def _sum(self) -> Tensor:
        return torch.addmm(self._base.weight, self._up, self._down, alpha=self._scale)

    _sum_for_sampling = cached_property(_sum)
