"""The learner's settings, apart from it so that reading a configuration needs no torch."""

from typing import Literal

from pydantic import Field

from harness.core.settings import Settings


class LearnerSettings(Settings):
    rank: int = Field(32, ge=1, description="LoRA rank, on every linear layer but the head.")
    alpha: int = Field(32, ge=1, description="LoRA alpha.")
    learning_rate: float = Field(1e-4, ge=0, description="AdamW's, constant, with no decay.")
    clip: float = Field(0.2, gt=0, description="PPO's clip range.")
    kl: float = Field(0.001, ge=0, description="Weight of the k3 KL to the starting policy.")
    average: Literal["step", "group"] = Field(
        "step", description="`group`: a token mean in each group, and the KL summed by episode."
    )
    skip_collapsed: bool = Field(
        False, description="Leave out groups of equal rewards. Exact only when `kl` is 0."
    )
    max_grad_norm: float = Field(1.0, gt=0, description="Gradients are clipped to this norm.")
    mismatch_cap: float = Field(2.0, ge=1, description="Cap on the learner/sampler token weight.")
    max_logprob_gap: float = Field(
        0.2, gt=0, description="Stop if sampler and learner differ by more, on average."
    )
    micro_batch_tokens: int = Field(2048, ge=1, description="Affects memory and speed only.")
