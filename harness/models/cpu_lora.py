"""LoRA's forward pass on a CPU, in fewer passes over memory than PEFT's own."""

from functools import partial
from typing import Any

import torch
from peft.tuners.lora import Linear
from torch import Tensor
from torch.nn.functional import linear

FEW_ROWS = 64
"""Up to here, rounding an adapter to the base's precision costs more than it saves."""


def switch(model: Any, adapter: str | None) -> None:
    """Make each of the model's plain LoRA layers compute with this adapter, or with none."""
    for layer in model.modules():
        if isinstance(layer, Linear) and isinstance(base := layer.base_layer, torch.nn.Linear):
            forward: Any = base.forward
            if adapter:
                down, up = (layer.get_parameter(f"lora_{m}.{adapter}.weight") for m in "AB")
                forward = partial(_adapted, base, down, up, layer.scaling[adapter])
            layer.forward = forward  # type: ignore[method-assign]


def _adapted(base: torch.nn.Linear, down: Tensor, up: Tensor, scale: float, x: Tensor) -> Tensor:
    rows = x.flatten(0, -2)
    out = linear(rows, base.weight, base.bias)
    if rows.dtype != down.dtype and len(rows) <= FEW_ROWS:
        out = out.float().addmm_(linear(rows.float(), down), up.T, alpha=scale).to(x.dtype)
    else:
        out.addmm_(linear(rows, down.to(x.dtype)), up.to(x.dtype).T, alpha=scale)
    return out.view(*x.shape[:-1], -1)
