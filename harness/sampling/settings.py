"""The settings of samplers, apart so that reading a configuration stays quick."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from harness.core.errors import HarnessError
from harness.core.settings import Settings
from harness.remote.settings import checked_url

VLLM_KEY_VARIABLE = "VLLM_API_KEY"


class SamplerSettings(Settings):
    engine: Literal["embedded", "vllm", "vllm_servers"] = Field(
        "embedded", description="`vllm` runs in this process, on the learner's GPU."
    )
    cache_gib: float | None = Field(
        None,
        gt=0,
        description="The embedded sampler's KV cache. Unset: a quarter of a GPU; on a CPU 1.5, or "
        "a third of the weights' size if that is more.",
    )
    memory_share: float = Field(0.7, gt=0, le=1, description="Of each GPU, while vLLM is awake.")
    tensor_parallel: int = Field(1, ge=1, description="GPUs for each replica.")
    replicas: int | None = Field(
        None, ge=1, description="Servers to start. Unset: as many as the visible GPUs hold."
    )
    urls: list[str] = Field(
        default_factory=list, description="Running vLLM servers, to use in place of starting any."
    )
    timeout: float = Field(1800, gt=0, description="Seconds for a reply, or a server's start.")

    @field_validator("urls", mode="before")
    @classmethod
    def _hold_no_secret(cls, urls: object) -> list[str]:
        if not isinstance(urls, list | tuple):  # a validation error would repeat the value
            raise HarnessError('sampler.urls takes a list, as in ["http://localhost:8000"].')
        roots = (checked_url(str(url), VLLM_KEY_VARIABLE).removesuffix("/v1") for url in urls)
        return list(dict.fromkeys(roots))

    @model_validator(mode="after")
    def _use_the_urls(self) -> Self:
        if self.urls and self.engine != "vllm_servers":
            raise HarnessError("sampler.urls needs --set sampler.engine=vllm_servers.")
        return self
