"""A client for OpenAI-compatible servers, and their chat completions."""

import asyncio
import json
import os
import random
import re
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import Any

import aiohttp

from harness.core.errors import HarnessError
from harness.core.faults import retrying
from harness.core.seeds import digest
from harness.sampling.settings import EndpointSettings

FIRST_WAIT, LONGEST_BACKOFF, LONGEST_WAIT = 0.5, 30, 900
_PASSING = {408, 409, 425, 429, *range(500, 600)} - {501, 505}
_BROKEN_OFF = ("error", "abort")
_MENDS = {
    "max_completion_tokens": "try --set endpoint.limit_field=max_completion_tokens. ",
    "top_p": "try --set 'endpoint.omit=[\"top_p\"]'. ",
    "seed": "try --set 'endpoint.omit=[\"seed\"]'. ",
}
_OVERFLOW = re.compile(r"(?i)context[ _](length|size|window)|max.model.len|prompt is too long")


class Client:
    """Tries again after passing faults. Its errors never hold the key."""

    def __init__(
        self, http: aiohttp.ClientSession, retries: int, key_variable: str, key: str | None = None
    ) -> None:
        self.http = http
        self._retries = retries
        self._key_variable = key_variable
        self._key = key or os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise HarnessError(f"{key_variable} holds characters that no key has.")
        self._not_before = 0.0
        self._has_answered = False

    async def send(
        self, method: str, url: str, body: object, is_sound: Callable[[str], object] | None = None
    ) -> tuple[int, str]:
        """The status and text of a sound reply, or of a refusal that no repeat would change."""
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        fault = ""
        for attempt in range(self._retries + 1):
            if attempt:
                retrying(url, self._without_key(fault))
                backoff = min(FIRST_WAIT * 2 ** (attempt - 1), LONGEST_BACKOFF)
                await asyncio.sleep(backoff * random.uniform(0.5, 1))
            while (pause := self._not_before - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            try:
                # A redirect would take the transcript to a server that the user never named.
                async with self.http.request(
                    method, url, json=body, headers=headers, allow_redirects=False
                ) as response:
                    text = await response.text(errors="replace")
            except (aiohttp.ClientError, TimeoutError) as error:
                fault = str(error) or f"no answer in {self.http.timeout.total or 0:g} s"
                unreachable = isinstance(error, aiohttp.ClientConnectorError)
                if unreachable and attempt >= 2 and not self._has_answered:  # a mistyped address
                    raise self.failure(url, fault) from None
                continue
            self._has_answered = True
            status, fault = response.status, f"HTTP {response.status}: {text}"
            if status in (401, 403):
                raise self.failure(url, f"check the key in {self._key_variable}. {fault}")
            unsound = status == 200 and is_sound and not is_sound(text)
            if not unsound and status not in _PASSING:
                return status, text
            if (wait := _retry_after(response.headers.get("Retry-After", ""))) > LONGEST_WAIT:
                raise self.failure(url, f"it asks for a wait of {wait:.0f} s. {fault}")
            # The limit is the server's, so every episode waits.
            self._not_before = max(self._not_before, time.monotonic() + wait)
        raise self.failure(url, f"after {self._retries + 1} tries, {fault}")

    def failure(self, url: str, cause: str) -> HarnessError:
        return HarnessError(f"{url} failed: {' '.join(self._without_key(cause).split())[:400]}")

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


class Endpoint:
    def __init__(
        self, settings: EndpointSettings, http: aiohttp.ClientSession, replies: sqlite3.Connection
    ) -> None:
        self._settings = settings
        self._url = f"{str(settings.url).removesuffix('/chat/completions')}/chat/completions"
        self._client = Client(http, settings.retries, settings.key_variable)
        self._replies = replies

    async def complete(self, request: Mapping[str, Any]) -> dict[str, Any] | None:
        """None if the request overflows the model's context. A fault is never a reply."""
        key = digest(request)
        if row := self._replies.execute("select body from replies where key = ?", [key]).fetchone():
            return dict(json.loads(row[0]))
        body = await self._post({k: v for k, v in request.items() if k not in self._settings.omit})
        if body is not None:
            self._replies.execute("replace into replies values (?, ?)", [key, json.dumps(body)])
        return body

    async def _post(self, request: Mapping[str, Any]) -> dict[str, Any] | None:
        status, text = await self._client.send("POST", self._url, request, _completion)
        if status == 200:
            return _completion(text)
        if status in (400, 413, 422) and _OVERFLOW.search(text):
            return None
        mends = (mend for field, mend in _MENDS.items() if field in text)
        raise self._client.failure(self._url, f"{next(mends, '')}HTTP {status}: {text}")


@asynccontextmanager
async def connect(settings: EndpointSettings, store: Path) -> AsyncIterator[Endpoint]:
    """Replies are kept in `store` until the work is done, so a repeat pays only for the rest."""
    timeout = aiohttp.ClientTimeout(total=settings.timeout)
    connector = aiohttp.TCPConnector(limit=0)  # the agent loop bounds the requests in flight
    with closing(sqlite3.connect(store, isolation_level=None)) as replies:
        replies.execute("pragma synchronous = off")
        replies.execute("create table if not exists replies (key text primary key, body text)")
        try:
            async with aiohttp.ClientSession(
                connector=connector, timeout=timeout, trust_env=True
            ) as http:
                yield Endpoint(settings, http, replies)
            replies.execute("delete from replies")
        finally:
            if not replies.execute("select 1 from replies").fetchone():
                store.unlink()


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


def _retry_after(header: str) -> float:
    """Seconds, from a number of them or from a date (RFC 9110, 10.2.3)."""
    if re.fullmatch(r"\d+(\.\d+)?", header.strip()):
        return float(header)
    date = parsedate_tz(header)
    return mktime_tz(date) - time.time() if date else 0.0
