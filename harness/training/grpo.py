"""GRPO's formulas."""

from collections.abc import Sequence
from statistics import fmean, stdev

import torch
from torch import Tensor


def advantages(rewards: Sequence[float]) -> list[float]:
    if len(set(rewards)) <= 1:
        return [0.0] * len(rewards)
    mean, spread = fmean(rewards), stdev(map(float, rewards))
    return [(reward - mean) / (spread + 1e-6) for reward in rewards]


def surrogate(
    logprobs: Tensor, old: Tensor, advantage: Tensor, clip: float, dual_clip: float | None = None
) -> Tensor:
    """PPO's clipped objective for each token; higher is better.

    It is unbounded below where the advantage is negative, unless `dual_clip` caps the ratio.
    """
    ratio = (logprobs - old).exp()
    capped = ratio if dual_clip is None else ratio.clamp(max=max(dual_clip, 1 + clip))
    return torch.minimum(capped * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def kl_estimate(logprobs: Tensor, reference: Tensor) -> Tensor:
    """The k3 estimate of KL(policy, reference) for each token."""
    log_ratio = reference - logprobs
    return log_ratio.exp() - log_ratio - 1


def mismatch_weight(old: Tensor, sampler: Tensor, cap: float) -> Tensor:
    """Truncated importance weights for the sampler's rounding differing from the learner's."""
    return (old - sampler).exp().clamp(max=cap)
