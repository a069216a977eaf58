"""Whether a run fits its GPUs, worked out before anything large is downloaded or imported."""

import shutil
import subprocess
from typing import NamedTuple

from harness.core.errors import HarnessError
from harness.experiment.config import Config
from harness.models.locate import NANO
from harness.models.shape import GUESSED_GROWTH, SPARE_BYTES, SPARE_LAYERS, Shape, find_shape
from harness.training.settings import shards

GIB = 2**30
H100_BYTES = 81_559 * 2**20
SUITABLE_BYTES = 75 * GIB
PROCESS_BYTES = 3 * GIB // 2
"""A CUDA context with its libraries, which vLLM keeps even when asleep."""
ENGINE_BYTES = 4 * GIB
"""vLLM's activations and graphs."""
ADAPTERS = 2
BYTES_PER_ADAPTED_WEIGHT = 16
"""In float32: the weight, its gradient, and AdamW's two moments."""


class Estimate(NamedTuple):
    """For each GPU, in GiB: the least that one episode of the longest context needs."""

    card: float
    update: float
    sampling: float
    vllm: float
    """Of its share."""
    vllm_share: float
    sharded: bool


def gpu_memory() -> int | None:
    """Of this machine's smallest NVIDIA GPU."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    words = subprocess.run(query, capture_output=True, text=True).stdout.split()
    return min(map(int, words)) * 2**20 if words and all(map(str.isdecimal, words)) else None


def estimate_memory(config: Config, ranks: int, card: int | None) -> Estimate | None:
    """With no card at hand, for an H100. None where there is nothing to estimate it from."""
    if config.device == "cpu" or config.endpoint.url or config.model == NANO:
        return None
    shape = find_shape(config.model)
    return _estimate(config, shape, ranks, card or H100_BYTES) if shape else None


def require_fit(config: Config, estimate: Estimate | None) -> None:
    if estimate is None:
        return
    smaller = "a lower agent.max_context, a smaller model, or more GPUs (--profile h100x8)"
    needs = [
        (
            "vLLM",
            estimate.vllm,
            estimate.vllm_share,
            f"a higher sampler.tensor_parallel, {smaller}",
        ),
        ("Sampling", estimate.sampling, estimate.card, f"a lower sampler.memory_share, {smaller}"),
        ("An update", estimate.update, estimate.card, smaller),
    ]
    for phase, needed, room, advice in needs:
        if needed > room:
            raise HarnessError(
                f"{config.model} does not fit. {phase} needs about {needed:.0f} GiB on each GPU, "
                f"and has {room:.0f}. Choose {advice}."
            )


def _estimate(config: Config, shape: Shape, ranks: int, card: int) -> Estimate:
    sampler, context = config.sampler, config.agent.max_context
    size = 4 if config.dtype == "float32" else 2
    base, cache = size * shape.parameters, shape.cached_per_token * context
    sharded = shards(config.learner.shard, base, card, ranks)
    whole = size * shape.embedding_parameters
    held = PROCESS_BYTES + (whole + (base - whole) / ranks if sharded else base)
    held += ADAPTERS * BYTES_PER_ADAPTED_WEIGHT * shape.adapter_parameters(config.learner.rank)
    # Every layer recomputed: each keeps its input, and a few have their activations at once.
    layer_input = size * shape.width * max(context, config.learner.micro_batch_tokens)
    working = SPARE_BYTES + layer_input * (shape.layers + SPARE_LAYERS * GUESSED_GROWTH)

    vllm = share = asleep = 0.0
    if sampler.engine == "embedded":
        sampling = held + size * cache + SPARE_BYTES
    elif sampler.urls:
        sampling = held
    else:
        vllm = 2 * (shape.parameters + cache) / sampler.tensor_parallel + ENGINE_BYTES
        share, asleep = sampler.memory_share * card, PROCESS_BYTES
        sampling = share + asleep + (held if config.stages or config.start_from else 0)
    update = held + working + asleep if config.stages else 0
    sizes = [round(n / GIB, 1) for n in (card, update, sampling, vllm, share)]
    return Estimate._make([*sizes, sharded])
