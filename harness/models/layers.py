"""Runs decoder layers for the learner: compiled on CUDA, and recomputed only as memory demands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import config as dynamo_config
from torch._functorch import config as autograd_config
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from harness.models.heap import trim_heap
from harness.models.shape import GUESSED_GROWTH, SPARE_BYTES, SPARE_LAYERS

DEVICES = ("cuda",)
MIN_COMPILED_WIDTH = 1024
"""A narrower model would not repay the compilation."""
MIN_COMPILED_TOKENS = 256
"""Kernels are tuned for the first row they see, so that must not be a tiny one."""
CPU_ACTIVATION_BYTES = 3 * 2**29
"""Kept for the backward pass. Layers beyond this are computed again, to the same result."""


class Layers:
    def __init__(self, model: Any) -> None:
        self._device: torch.device = model.device
        self._half = model.dtype == torch.bfloat16
        self._on_gpu = on_gpu = self._device.type in DEVICES
        modules = model.base_model.modules()
        self._layers = [m for m in modules if isinstance(m, GradientCheckpointingLayer)]
        width = model.config.get_text_config().hidden_size
        self._input_bytes = width * model.dtype.itemsize
        wide = width >= MIN_COMPILED_WIDTH
        self._compiles = on_gpu and self._half and wide

    def fused[Result](self, function: Callable[..., Result], tokens: int) -> Callable[..., Result]:
        """The function compiled for any number of tokens, where that pays."""
        if self._compiles and tokens >= MIN_COMPILED_TOKENS:
            return partial(_call_compiled, function)
        return function

    @contextmanager
    def managed(self, tokens: int, fuse: bool, keys: int = 0) -> Iterator[None]:
        """For one pass over this many tokens, whose attention gathers this many keys."""
        forwards = self._on_cuda(tokens, fuse) if self._on_gpu else self._on_cpu(tokens, keys)
        for layer, forward in forwards.items():
            layer.forward = forward
        try:
            yield
        finally:
            for layer in forwards:
                del layer.forward

    def _on_cuda(self, tokens: int, fuse: bool) -> dict[Any, Callable[..., Any]]:
        memory, forwards = _Memory(self._device, tokens, len(self._layers)), {}
        for layer in self._layers:
            forward = type(layer).forward
            forward = self.fused(forward, tokens) if fuse else forward
            forwards[layer] = partial(memory.run, partial(self._call, forward, layer))
        return dict(forwards)

    def _on_cpu(self, tokens: int, keys: int) -> dict[Any, Callable[..., Any]]:
        """The last layers are kept, since the backward pass frees them first."""
        kept = CPU_ACTIVATION_BYTES // (self._input_bytes * (GUESSED_GROWTH * tokens + keys))
        if kept < 2 * len(self._layers):  # a small pass would only be slowed
            trim_heap()
        again = self._layers[: max(0, len(self._layers) - kept)] if torch.is_grad_enabled() else []
        return {layer: partial(_recomputed, partial(type(layer).forward, layer)) for layer in again}

    def _call[Result](self, forward: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
        # The adapters stay in float32, but multiply in the base's precision. Any budget below 1
        # has compiled code recompute cheap results, like SwiGLU's product, and not store them.
        with (
            torch.autocast(self._device.type, torch.bfloat16, enabled=self._half),
            autograd_config.patch(activation_memory_budget=0.99),
        ):
            return forward(*args, **kwargs)


def _recomputed(layer: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return checkpoint(partial(layer, **kwargs), *args, use_reentrant=False)


def _call_compiled[Result](function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
    # Each adapter, with gradients and without, is one more variant; past the limit they run slowly.
    # Floats are a model's constants: left dynamic, they would be tensors on the CPU.
    with dynamo_config.patch(recompile_limit=64, specialize_float=True):
        result: Result = _compiled(function)(*args, **kwargs)
    return result


@cache
def _compiled[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    return torch.compile(function, dynamic=True)


class _Memory:
    """Keeps each layer's activations while there is room, going by what earlier layers took."""

    def __init__(self, device: torch.device, tokens: int, layers: int) -> None:
        self._device, self._tokens = device, tokens
        self._inputs_left = tokens * layers
        self._bytes_per_token = 0.0

    def run(self, layer: Callable[..., Any], hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return layer(hidden, *args, **kwargs)
        if not hidden.requires_grad:  # so that the first layer shares the others' compiled code
            hidden = hidden.detach().requires_grad_()
        tokens = hidden.shape[1]
        self._inputs_left -= tokens
        input_bytes = hidden.nbytes / tokens
        layer_bytes = self._bytes_per_token or GUESSED_GROWTH * input_bytes
        needed = (
            layer_bytes * (tokens + SPARE_LAYERS * self._tokens)
            + input_bytes * self._inputs_left  # even a recomputed layer keeps its input
            + SPARE_BYTES
        )
        before, gaps = self._usage()
        if self._capacity - before - gaps < needed:
            return _recomputed(layer, hidden, *args, **kwargs)
        output = layer(hidden, *args, **kwargs)
        self._bytes_per_token = max(self._bytes_per_token, (self._usage()[0] - before) / tokens)
        return output

    @cached_property
    def _capacity(self) -> int:
        """What torch holds, and what no process does."""
        return torch.cuda.memory_reserved(self._device) + torch.cuda.mem_get_info(self._device)[0]

    def _usage(self) -> tuple[int, int]:
        """Bytes in tensors, and in gaps between them, which a large one cannot count on."""
        stats = torch.cuda.memory_stats_as_nested_dict(self._device)
        used, gaps = stats["allocated_bytes"], stats["inactive_split_bytes"]
        return used["all"]["current"], gaps["all"]["current"]
