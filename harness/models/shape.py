"""A model's sizes, known without its weights."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from harness.core.errors import HarnessError

SPARE_BYTES = 4 * 2**30
"""Left free for the head's logits and the optimizer."""
SPARE_LAYERS = 5
"""The backward pass needs room for one layer's activations, its gradients and its temporaries."""
GUESSED_GROWTH = 20
"""A layer's activations over its input, until one has been measured."""


class Shape(NamedTuple):
    """Of a decoder with grouped attention and gated feed-forward layers, like Qwen3."""

    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    inner: int
    """The width inside a feed-forward layer, or inside each expert."""
    vocabulary: int
    tied: bool
    experts: int = 0

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Shape":
        width, heads = config["hidden_size"], config["num_attention_heads"]
        experts = config.get("num_experts") or config.get("num_local_experts") or 0
        return cls(
            config["num_hidden_layers"],
            width,
            heads,
            config.get("num_key_value_heads") or heads,
            config.get("head_dim") or width // heads,
            (experts and config.get("moe_intermediate_size")) or config["intermediate_size"],
            config["vocab_size"],
            config.get("tie_word_embeddings", False),
            experts,
        )

    @property
    def parameters(self) -> int:
        """But for norms and biases."""
        attention = 2 * self.head_size * (self.heads + self.kv_heads)
        feed_forward = 3 * self.inner * (self.experts or 1) + self.experts
        return self.width * self.layers * (attention + feed_forward) + self.embedding_parameters

    @property
    def embedding_parameters(self) -> int:
        return self.width * self.vocabulary * (1 if self.tied else 2)

    def adapter_parameters(self, rank: int) -> int:
        """Experts are not adapted."""
        attention = 4 * self.width + 2 * self.head_size * (self.heads + self.kv_heads)
        feed_forward = 0 if self.experts else 3 * (self.width + self.inner)
        return rank * self.layers * (attention + feed_forward)

    @property
    def cached_per_token(self) -> int:
        return 2 * self.layers * self.kv_heads * self.head_size


_QWEN3_4B = Shape(36, 2560, 32, 8, 128, 9728, 151_936, tied=True)
_QWEN3_30B = Shape(48, 2048, 32, 4, 128, 768, 151_936, tied=False, experts=128)
_PAPERS = {
    f"Qwen/Qwen3-{size}{edition}": shape
    for size, shape in [("4B", _QWEN3_4B), ("30B-A3B", _QWEN3_30B)]
    for edition in ("", "-Instruct-2507")
}


def find_shape(name: str) -> Shape | None:
    """The papers' models need no network. None for an architecture of another kind."""
    path = Path(name).expanduser() / "config.json"
    if not path.parent.is_dir() and name in _PAPERS:
        return _PAPERS[name]
    try:
        if not path.parent.is_dir():
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(name, "config.json"))
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise HarnessError(f"Cannot read the config.json of {name!r}: {reason}") from error
    try:
        return Shape.of(config.get("text_config", config))
    except KeyError:
        return None
