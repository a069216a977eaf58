"""The learner's settings, apart from it so that reading a configuration needs no torch."""

from typing import Literal

from pydantic import Field

from harness.core.settings import Settings

MAX_REPLICATED_SHARE = 0.4
"""Of a device's memory, for the base. Activations need the rest."""


class LearnerSettings(Settings):
    rank: int = Field(
        32,
        ge=1,
        le=1024,
        description="LoRA rank, on every linear layer of the text model but the head.",
    )
    alpha: int = Field(32, ge=1, description="LoRA alpha.")
    learning_rate: float = Field(1e-4, ge=0, description="AdamW's, with no weight decay.")
    imitation_learning_rate: float | None = Field(
        None, gt=0, description="For `sft`. Unset, or if you give only `learning_rate`: that."
    )
    warmup_steps: int = Field(0, ge=0, description="Over which each stage's rate rises.")
    decay: float = Field(
        0, ge=0, le=1, description="The last share of each stage, over which its rate falls to 0."
    )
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
    shard: Literal["auto"] | bool = Field(
        "auto", description="Split the base over ranks. `auto`: if it takes over 40% of a GPU."
    )

    def rate_share(self, step: int, progress: float) -> float:
        """Of the full rate, at this point of a stage."""
        rising = (step + 1) / max(self.warmup_steps, 1)
        return min(1.0, rising, (1 - progress) / self.decay if self.decay else 1.0)


def shards(
    setting: Literal["auto"] | bool, base_bytes: float, device_bytes: float, ranks: int
) -> bool:
    """Whether each rank holds only its part of the base."""
    wanted = base_bytes > MAX_REPLICATED_SHARE * device_bytes if setting == "auto" else setting
    return wanted and ranks > 1
