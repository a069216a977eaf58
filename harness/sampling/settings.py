"""The settings of samplers and endpoints, apart so that reading a configuration stays quick."""

from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from harness.core.errors import HarnessError
from harness.core.settings import Settings

VLLM_KEY_VARIABLE = "VLLM_API_KEY"


class SamplerSettings(Settings):
    engine: Literal["embedded", "vllm", "vllm_servers"] = Field(
        "embedded", description="`vllm` runs in this process, on the learner's GPU."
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
        roots = (_checked_url(str(url), VLLM_KEY_VARIABLE).removesuffix("/v1") for url in urls)
        return list(dict.fromkeys(roots))

    @model_validator(mode="after")
    def _use_the_urls(self) -> Self:
        if self.urls and self.engine != "vllm_servers":
            raise HarnessError("sampler.urls needs --set sampler.engine=vllm_servers.")
        return self


class EndpointSettings(Settings):
    url: str | None = Field(None, description="Such as http://localhost:8000/v1.")
    key_variable: str = Field("OPENAI_API_KEY", description="The variable that holds the key.")
    retries: int = Field(8, ge=0, le=100, description="For each request.")
    timeout: float = Field(300, gt=0, description="Seconds for each try.")
    limit_field: Literal["max_tokens", "max_completion_tokens"] = Field(
        "max_tokens", description="OpenAI's reasoning models need `max_completion_tokens`."
    )
    omit: list[Literal["seed", "top_p"]] = Field(
        default_factory=list, description="Fields that the server refuses."
    )
    extra: dict[str, Any] = Field(default_factory=dict, description="Added to every request.")

    # These raise HarnessError, since a validation error would repeat the value.
    @field_validator("url")
    @classmethod
    def _hold_no_secret(cls, url: str | None) -> str | None:
        return None if url is None else _checked_url(url, "OPENAI_API_KEY")

    @field_validator("key_variable")
    @classmethod
    def _be_a_name(cls, name: str) -> str:
        if not (name.isidentifier() and name.isupper()):
            raise HarnessError(
                "endpoint.key_variable takes the upper-case name of a variable, not the key."
            )
        return name

    @field_validator("extra")
    @classmethod
    def _keep_the_protocol(cls, extra: dict[str, Any]) -> dict[str, Any]:
        ours = {"model", "messages", "tools", "seed", "temperature", "top_p", "n", "stream"}
        if clash := sorted(extra.keys() & {*ours, "max_tokens", "max_completion_tokens"}):
            raise ValueError(f"the harness sets {clash[0]} itself")
        return extra


def _checked_url(url: str, key_variable: str) -> str:
    if any(mark in url for mark in "@?#"):
        raise HarnessError(
            "The endpoint's URL is stored, so it may hold no password or query. "
            f"Put the key in {key_variable}."
        )
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise HarnessError(f"The endpoint {url!r} is not like http://localhost:8000/v1.")
    return url.rstrip("/")
