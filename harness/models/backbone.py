"""A causal language model, split into its hidden states and its head."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from harness.core.errors import HarnessError
from harness.models.attention import IMPLEMENTATION, Layout, Tree
from harness.models.cpu_linear import speed_up_decoding
from harness.models.layers import Layers

LOGITS_PER_CHUNK = 2**22
LOGITS_PER_CUDA_CHUNK = 2**28
_PROBE = [[5, 6, 7, 8, 9, 10], [5, 6, 11, 12, 13], [14, 15, 16]]


class Backbone:
    def __init__(self, model: Any) -> None:
        self.model = model.eval()
        self.device: torch.device = model.device
        self.decoder = model.base_model
        self._head = model.get_output_embeddings()
        config = model.config.get_text_config()
        self.max_context: int | None = getattr(config, "max_position_embeddings", None)
        heads = getattr(config, "num_attention_heads", 1)
        head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
        width = (getattr(config, "num_key_value_heads", None) or heads) * head_size
        self.cached_bytes: int = 2 * config.num_hidden_layers * width * model.dtype.itemsize
        """Of one token's keys and values."""
        self._cap = getattr(config, "final_logit_softcapping", None)
        self._scale = (getattr(config, "logit_scale", None) or 1) / getattr(
            config, "logits_scaling", 1
        )
        self._layers = Layers(model)
        if self.device.type == "cuda":
            # cuDNN builds a plan for each new length, so it is used only where it is asked for.
            torch.backends.cuda.enable_cudnn_sdp(False)
        else:
            speed_up_decoding(model)
        self.flat = False
        """Whether many sequences can share one row; not so with recurrent layers, for example."""
        with torch.no_grad():
            expected = torch.cat([model(self._row(probe)).logits[0] for probe in _PROBE])
            if not self._reproduces(expected):
                raise HarnessError(f"{type(model).__name__} computes its logits in an unknown way.")
            kinds = set(getattr(config, "layer_types", None) or ())
            if kinds <= {"full_attention", "sliding_attention"}:
                self._try_flat(expected)

    def run_flat(self, tokens: Tensor, positions: Tensor, layout: Layout) -> Tensor:
        output = self.decoder(
            input_ids=tokens[None], position_ids=positions[None], use_cache=False, layout=layout
        )
        hidden: Tensor = output.last_hidden_state.squeeze(0)
        return hidden

    def hidden(self, sequences: Sequence[Sequence[int]], wanted: Sequence[Sequence[int]]) -> Tensor:
        """The hidden states at the wanted positions of each sequence, one after another."""
        if not self.flat:
            with self._layers.managed(sum(map(len, sequences)), fuse=False):
                outputs = [self.decoder(self._row(tokens), use_cache=False) for tokens in sequences]
            pairs = zip(outputs, wanted, strict=True)
            return torch.cat([output.last_hidden_state[0, list(at)] for output, at in pairs])
        tree = Tree.of(sequences, self.device)
        rows = torch.cat([path[list(at)] for path, at in zip(tree.paths, wanted, strict=True)])
        with self._layers.managed(len(tree.tokens), fuse=True, keys=sum(map(len, sequences))):
            return self.run_flat(tree.tokens, tree.positions, tree).index_select(0, rows)

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._head(hidden).float()
        if self._scale != 1:
            logits = logits * self._scale
        return torch.tanh(logits / self._cap) * self._cap if self._cap else logits

    def logprobs(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """In chunks, of which no logits are kept for the backward pass."""
        logits = LOGITS_PER_CUDA_CHUNK if hidden.is_cuda else LOGITS_PER_CHUNK
        rows = max(1, logits // self._head.weight.shape[0])
        compute = self._layers.fused(self._logprobs, len(hidden))
        chunks = list(zip(hidden.split(rows), targets.split(rows), strict=True))
        if len(chunks) > 1 and hidden.requires_grad and not self._head.weight.requires_grad:
            return torch.cat([_with_gradient(compute, *chunk) for chunk in chunks])
        return torch.cat([compute(*chunk) for chunk in chunks])

    def _logprobs(self, hidden: Tensor, targets: Tensor) -> Tensor:
        return -torch.nn.functional.cross_entropy(self.logits(hidden), targets, reduction="none")

    def _row(self, tokens: Sequence[int]) -> Tensor:
        return torch.tensor([tokens], device=self.device)

    def _reproduces(self, expected: Tensor) -> bool:
        logits = self.logits(self.hidden(_PROBE, [range(len(probe)) for probe in _PROBE]))
        tolerance = 1e-4 if self.model.dtype == torch.float32 else 5e-2
        return bool((logits - expected).norm() <= tolerance * expected.float().norm())

    def _try_flat(self, expected: Tensor) -> None:
        """Use flat rows only if they give the model's own logits."""
        plain = self.model.config._attn_implementation
        self.model.set_attn_implementation(IMPLEMENTATION)
        self.flat = True
        try:
            self.flat = self._reproduces(expected)
        except (NotImplementedError, TypeError):
            self.flat = False
        if not self.flat:
            self.model.set_attn_implementation(plain)


def _with_gradient(
    logprobs_of: Callable[[Tensor, Tensor], Tensor], hidden: Tensor, targets: Tensor
) -> Tensor:
    """Each depends on its own row alone, so its gradient is found at once. Only that is kept."""
    rows = hidden.detach().requires_grad_()
    logprobs = logprobs_of(rows, targets)
    (gradient,) = torch.autograd.grad(logprobs.sum(), rows)
    return logprobs.detach() + ((hidden - rows.detach()).float() * gradient).sum(dim=1)
