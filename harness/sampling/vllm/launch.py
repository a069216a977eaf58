"""How vLLM is started: its options, its GPUs and its environment."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from harness.core.errors import HarnessError
from harness.sampling.settings import SamplerSettings

_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
_NOT_INHERITED = (
    *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE"),
    *("ROLE_", "MASTER_", "TORCHELASTIC_"),  # all torchrun's: vLLM would join the learner's ranks
    "VLLM_PORT",
)


class Lora(NamedTuple):
    rank: int
    layers: list[str]


class Launch(NamedTuple):
    settings: SamplerSettings
    name: str
    model: Path
    device: str
    dtype: str
    context: int
    lora: Lora | None
    """None serves the bare model, with no learner to share the GPU with."""

    def options(self) -> dict[str, Any]:
        on_gpu = self.device != "cpu"
        options = {
            "model": str(self.model.resolve()),
            # Its LoRA kernels for GPUs have no float32.
            "dtype": "bfloat16" if on_gpu or self.dtype == "bfloat16" else "float32",
            "max_model_len": self.context,
            "gpu_memory_utilization": self.settings.memory_share,
            "tensor_parallel_size": self.settings.tensor_parallel,
            "logprobs_mode": "processed_logprobs",
            "generation_config": "vllm",
            "enable_prefix_caching": True,
            "enforce_eager": not on_gpu,
            "disable_log_stats": True,
        }
        if not self.lora:
            return options
        if self.lora.rank > _RANKS[-1]:
            raise HarnessError(f"vLLM takes a learner.rank of at most {_RANKS[-1]}.")
        return options | {
            "enable_lora": True,
            "max_loras": 2,
            "max_lora_rank": min(rank for rank in _RANKS if rank >= self.lora.rank),
            "lora_target_modules": self.lora.layers,  # or it keeps room for adapters on experts
            "enable_sleep_mode": on_gpu,
        }

    def environments(self) -> list[dict[str, str]]:
        """One for each replica."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        shared = inherited | {
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        }
        wanted = 1 if self.settings.engine == "vllm" else self.settings.replicas
        if self.device == "cpu":
            return [shared] * (wanted or 1)
        gpus, each = self._gpus(), self.settings.tensor_parallel
        needed = each * (wanted or max(1, len(gpus) // each))
        if needed > len(gpus):
            raise HarnessError(
                f"sampler.replicas and sampler.tensor_parallel need {needed} GPUs, "
                f"but torch finds {len(gpus)} from {self.device} on."
            )
        groups = (",".join(gpus[first : first + each]) for first in range(0, needed, each))
        return [shared | {"CUDA_VISIBLE_DEVICES": group} for group in groups]

    def _gpus(self) -> list[str]:
        """As CUDA_VISIBLE_DEVICES names them, beginning with the learner's."""
        import torch

        count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else list(map(str, range(count)))
        return names[torch.device(self.device).index or 0 : count]


def temporary_files_in(folder: Path) -> dict[str, str]:
    """Variables. A killed vLLM leaves its sockets behind."""
    return dict.fromkeys(["TMPDIR", "VLLM_RPC_BASE_PATH"], str(folder))


def require_vllm(settings: SamplerSettings) -> None:
    if settings.engine != "embedded" and not settings.urls and not find_spec("vllm"):
        raise HarnessError(
            f"sampler.engine is {settings.engine}, but vLLM is not installed. "
            "Install the extra `vllm`, or --set sampler.engine=embedded."
        )
