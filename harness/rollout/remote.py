"""The policy of a model behind a chat endpoint. It cannot be trained."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from harness.core.errors import HarnessError
from harness.core.seeds import derive_seed
from harness.core.types import Episode, StopReason
from harness.models.chat import tool_schema
from harness.remote.chat import CONTROL, chat_message
from harness.rollout.loop import AgentLoop, Replies, Reply
from harness.rollout.messages import Message
from harness.rollout.reader import without_thinking
from harness.rollout.tool_calls import Tools

_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")


@dataclass(frozen=True)
class RemotePolicy:
    loop: AgentLoop
    complete: Callable[[dict[str, Any]], Awaitable[dict[str, Any] | None]]
    request: dict[str, Any]
    """What every request has: the model, how to sample, and the limit on a reply."""

    async def __call__(self, episode: Episode, tools: Tools, seed: int) -> Replies:
        request = self.request | {"messages": self._afresh(episode, tools)}
        if self.loop.format.uses_template_tools:
            request["tools"] = [tool_schema(tool) for tool in tools]
        while True:
            request["seed"] = derive_seed(seed, len(episode.turns)) % 2**31
            body = await self.complete(request)
            if body is None:
                return
            (choice,), usage = body["choices"], body["usage"]
            received = choice["message"] | {"role": "assistant"}
            try:
                message = Message.model_validate(received)
            except ValidationError as error:
                problem = error.errors()[0]["msg"]
                raise HarnessError(f"The endpoint sent a malformed message: {problem}.") from None
            episode.remote_tokens += usage.get("completion_tokens") or 0
            text = message.text().encode(errors="replace").decode()
            if (usage.get("total_tokens") or 0) > self.loop.settings.max_context:
                yield Reply(text, StopReason.CONTEXT_LIMIT)
            elif shortened := self.loop.up_to_action(text):
                yield Reply(shortened)
            elif choice.get("finish_reason") == "length":
                yield self.loop.cut_off(text)
            else:
                yield Reply(text)

            if not self.loop.settings.appends:
                request["messages"] = self._afresh(episode, tools)
                continue
            turn = episode.turns[-1]
            shown = self.loop.view.shown(episode.scene, episode.turns, tools)
            if turn.call and len(message.tool_calls) == 1 and _is_inert(message.text()):
                answer = {"tool_call_id": message.tool_calls[0].id}
                request["messages"] += [received, chat_message("tool", shown) | answer]
            else:  # servers refuse a history with a malformed call, so that goes back as text
                request["messages"] += [
                    chat_message("assistant", without_thinking(turn.reply)),
                    chat_message("user", shown),
                ]

    def _afresh(self, episode: Episode, tools: Tools) -> list[dict[str, Any]]:
        """All as text, since a `tool` message must answer a call that the server made."""
        return [
            chat_message("user" if role == "tool" else role, text)
            for role, text in self.loop.view.messages(episode.scene, episode.turns, tools)
        ]


def _is_inert(reply: str) -> bool:
    """Also once the server has decoded the JSON of its call."""
    decoded = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), reply).replace("\\/", "/")
    return not CONTROL.search(decoded)
