"""From episodes to micro-batches."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from harness.core.types import Episode
from harness.models.attention import common_prefix
from harness.models.backbone import Backbone


class Example(NamedTuple):
    tokens: list[int]
    """Ends at its last trained token."""
    trained: list[int]
    """Positions of the tokens to train on."""

    @classmethod
    def of(cls, episode: Episode, prompt: list[int]) -> "Example":
        tokens = prompt + episode.tokens[: episode.sampled[-1] + 1]
        return cls(tokens, [len(prompt) + index for index in episode.sampled])


def micro_batches(examples: Sequence[Example], token_budget: int) -> list[list[int]]:
    """Indices, sorted so that shared prefixes meet. A longer example gets a batch to itself."""
    batches: list[list[int]] = []
    used = 0
    previous: list[int] = []
    for index in sorted(range(len(examples)), key=lambda index: examples[index].tokens):
        tokens = examples[index].tokens
        used += len(tokens) - common_prefix(previous, tokens)
        if not batches or used > token_budget:
            batches.append([])
            used = len(tokens)
        batches[-1].append(index)
        previous = tokens
    return batches


def token_logprobs(backbone: Backbone, examples: Sequence[Example]) -> Tensor:
    """The log-probability of every trained token, one example after another."""
    hidden = backbone.hidden(
        [example.tokens[:-1] for example in examples],
        [[position - 1 for position in example.trained] for example in examples],
    )
    targets = [example.tokens[position] for example in examples for position in example.trained]
    return backbone.logprobs(hidden, torch.tensor(targets, device=backbone.device))
