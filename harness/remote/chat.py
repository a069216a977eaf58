"""OpenAI's chat completions."""

import json
import re
from collections.abc import Mapping
from typing import Any

import aiohttp

from harness.core.markup import defuse
from harness.remote.client import Client
from harness.remote.settings import EndpointSettings

# The server's tokenizer is not known, so these are the shapes that chat templates use.
CONTROL = re.compile(
    r"<[|\uff5c][^\s<>]{1,64}>|<[^\s<>|]{1,64}\|>|</?(s|[be]os|tool_response)>"
    r"|<(start|end)_of_turn>|\[/?(INST|SYSTEM_PROMPT|TOOL_RESULTS)\]"
)
_BROKEN_OFF = ("error", "abort")
_TEMPLATE = "chat_template_kwargs"
_NO_THINKING = {"enable_thinking": False}
_MENDS = {
    _TEMPLATE: "try --set '{}.omit=[\"chat_template_kwargs\"]'. ",
    "top_k": "the server takes no top-k, so set eval.top_k=0. ",
    "max_completion_tokens": "try --set {}.limit_field=max_completion_tokens. ",
    "top_p": "try --set '{}.omit=[\"top_p\"]'. ",
    "seed": "try --set '{}.omit=[\"seed\"]'. ",
}
_OVERFLOW = re.compile(r"(?i)context[ _](length|size|window)|max.model.len|prompt is too long")


class Endpoint:
    def __init__(self, settings: EndpointSettings, table: str) -> None:
        """`table` is where the user gives the settings."""
        self._settings, self._table = settings, table
        self.url = f"{str(settings.url).removesuffix('/chat/completions')}/chat/completions"
        self.client = Client(settings.retries, settings.key_variable)
        self._omitted: set[str] = set(settings.omit)

    def request(
        self, model: str, temperature: float, max_tokens: int, top_p: float = 1
    ) -> dict[str, Any]:
        """All but the messages."""
        return self._settings.extra | {
            "model": model,
            "temperature": temperature,
            "top_p": top_p,  # even 1, or a server may apply the model's own default
            self._settings.limit_field: max_tokens,
        }

    async def complete(
        self, http: aiohttp.ClientSession, request: Mapping[str, Any]
    ) -> dict[str, Any] | None:
        """None if the request overflows the model's context. A fault is never a reply."""
        body = {key: value for key, value in request.items() if key not in self._omitted}
        status, text = await self.client.send(http, "POST", self.url, _completion, json=body)
        if status == 200:
            return _completion(text)
        if status in (400, 413, 422) and _OVERFLOW.search(text):
            return None
        # Hosted services refuse the switch, and one that is off is not worth stopping for.
        if status in (400, 422) and _TEMPLATE in text and body.get(_TEMPLATE) == _NO_THINKING:
            self._omitted.add(_TEMPLATE)
            return await self.complete(http, request)
        mends = (mend.format(self._table) for field, mend in _MENDS.items() if field in text)
        raise self.client.failure(self.url, f"{next(mends, '')}HTTP {status}: {text}")


def with_thinking(request: dict[str, Any], thinking: bool) -> dict[str, Any]:
    """As vLLM, SGLang and llama.cpp take it. The user's own options for the template win."""
    own = request.get(_TEMPLATE, {})
    return request | {
        _TEMPLATE: {"enable_thinking": thinking} | own if isinstance(own, dict) else own
    }


def chat_message(role: str, content: str) -> dict[str, Any]:
    """The server encodes the history from text, in which a spelt-out control token is one."""
    return {"role": role, "content": defuse(content, CONTROL)}


def says_something(completion: dict[str, Any] | None) -> bool:
    """An empty reply may be the server's fault. None, an overflow, is an answer."""
    if completion is None or completion["choices"][0].get("finish_reason") == "length":
        return True
    message = completion["choices"][0]["message"]
    return bool(str(message.get("content") or "").strip() or message.get("tool_calls"))


def _completion(text: str) -> dict[str, Any] | None:
    """Some gateways report an upstream fault with status 200."""
    try:
        body = json.loads(text)
        choice = body["choices"][0]
        sound = (
            isinstance(choice["message"], dict) and choice.get("finish_reason") not in _BROKEN_OFF
        )
    except (ValueError, LookupError, TypeError):
        return None
    return {"choices": [choice], "usage": body.get("usage") or {}} if sound else None
