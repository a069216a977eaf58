"""An endpoint's settings, apart so that reading a configuration stays quick."""

from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from harness.core.errors import HarnessError
from harness.core.settings import Settings


class EndpointSettings(Settings):
    url: str | None = Field(None, description="Such as http://localhost:8000/v1.")
    key_variable: str = Field("OPENAI_API_KEY", description="The variable that holds the key.")
    retries: int = Field(8, ge=0, le=100, description="For each request.")
    timeout: float = Field(300, gt=0, description="Seconds for each try.")
    limit_field: Literal["max_tokens", "max_completion_tokens"] = Field(
        "max_tokens", description="OpenAI's reasoning models need `max_completion_tokens`."
    )
    omit: list[Literal["seed", "top_p", "chat_template_kwargs"]] = Field(
        default_factory=list, description="Fields that the server refuses."
    )
    extra: dict[str, Any] = Field(default_factory=dict, description="Added to every request.")

    # These raise HarnessError, since a validation error would repeat the value.
    @field_validator("url")
    @classmethod
    def _hold_no_secret(cls, url: str | None) -> str | None:
        return None if url is None else checked_url(url, "OPENAI_API_KEY")

    @field_validator("key_variable")
    @classmethod
    def _be_a_name(cls, name: str) -> str:
        if not (name.isidentifier() and name.isupper()):
            raise HarnessError("key_variable takes the upper-case name of a variable, not the key.")
        return name

    @field_validator("extra")
    @classmethod
    def _keep_the_protocol(cls, extra: dict[str, Any]) -> dict[str, Any]:
        ours = {"model", "messages", "tools", "seed", "temperature", "top_p", "n", "stream"}
        if clash := sorted(extra.keys() & {*ours, "max_tokens", "max_completion_tokens"}):
            raise ValueError(f"the harness sets {clash[0]} itself")
        return extra


def checked_url(url: str, key_variable: str = "") -> str:
    if any(mark in url for mark in "@?#"):
        advice = f" Put the key in {key_variable}." if key_variable else ""
        raise HarnessError(
            f"A server's URL is stored, so it may hold no password or query.{advice}"
        )
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise HarnessError(f"The server {url!r} is not like http://localhost:8000/v1.")
    return url.rstrip("/")
