"""From episodes to micro-batches."""

from bisect import bisect_left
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


def examples_of(episode: Episode, *, as_sampled: bool = False) -> list[Example]:
    """Its replies under the prompts to train under: one sequence, or one for each window."""
    if not episode.windows:
        prompt = episode.prompt if as_sampled else episode.training_prompt or episode.prompt
        tokens = prompt + episode.tokens[: episode.sampled[-1] + 1]
        return [Example(tokens, [len(prompt) + index for index in episode.sampled])]
    examples = []
    for prompt, reply, training_prompt in episode.windows:
        tokens = (prompt if as_sampled else training_prompt or prompt) + reply
        examples.append(Example(tokens, list(range(len(tokens) - len(reply), len(tokens)))))
    return examples


class _Placed(NamedTuple):
    example: int
    length: int
    added: int
    """Its tokens beyond those that it shares with the one before."""


def micro_batches(
    examples: Sequence[Example], token_budget: int, ranks: int = 1
) -> list[list[list[int]]]:
    """Each rank's batches of indices.

    A longer example than the budget shares its batch only with others that add little to it.
    Examples are sorted so that shared prefixes meet, and cut where the busiest rank gets least.
    """
    row = _sorted(examples)
    limits = range(sum(placed.added for placed in row) + 1)
    limit = bisect_left(limits, True, key=lambda limit: len(_cut(row, limit)) <= ranks)
    places = {placed.example: placed for placed in row}
    shares = [
        _cut([places[i] for i in share], token_budget, stretch=True) for share in _cut(row, limit)
    ]
    return shares + [[] for _ in range(ranks - len(shares))]


def _sorted(examples: Sequence[Example]) -> list[_Placed]:
    row = []
    previous: list[int] = []
    for index in sorted(range(len(examples)), key=lambda index: examples[index].tokens):
        tokens = examples[index].tokens
        row.append(_Placed(index, len(tokens), len(tokens) - common_prefix(previous, tokens)))
        previous = tokens
    return row


def _cut(row: Sequence[_Placed], token_budget: int, *, stretch: bool = False) -> list[list[int]]:
    batches: list[list[int]] = []
    used = 0
    for index, length, added in row:
        used += added
        # Or each late turn of a long history would compute all of it again.
        rides_along = token_budget < length and 8 * added < length and used < length + token_budget
        if not batches or (used > token_budget and not (rides_along and stretch)):
            batches.append([])
            used = length
        batches[-1].append(index)
    return batches


def token_logprobs(backbone: Backbone, examples: Sequence[Example]) -> Tensor:
    """The log-probability of every trained token, one example after another."""
    hidden = backbone.hidden(
        [example.tokens[:-1] for example in examples],
        [[position - 1 for position in example.trained] for example in examples],
    )
    targets = [example.tokens[position] for example in examples for position in example.trained]
    return backbone.logprobs(hidden, torch.tensor(targets, device=backbone.device))
