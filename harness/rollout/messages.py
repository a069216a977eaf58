"""Chat messages in OpenAI's form, as endpoints send them and demonstrations store them."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, field_validator, model_validator

from harness.rollout.reader import Move, read
from harness.rollout.tool_calls import Tools


class Lenient(BaseModel):
    """JSON from elsewhere: keys in any letter case, null as absent, and unknown keys ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, value: object) -> object:
        if not isinstance(value, Mapping):
            return value
        return {key.strip().lower(): part for key, part in value.items() if part is not None}


class _Function(Lenient):
    name: str
    arguments: str | dict[str, Any] = ""


class _ToolCall(Lenient):
    id: str = "call"
    function: _Function


class Message(Lenient):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str = ""
    reasoning: str = Field("", validation_alias=AliasChoices("reasoning_content", "reasoning"))
    tool_calls: list[_ToolCall] = Field(default_factory=list)

    @field_validator("role", mode="before")
    @classmethod
    def _tidy_role(cls, role: object) -> str:
        return str(role).strip().lower()

    @field_validator("content", mode="before")
    @classmethod
    def _join_parts(cls, content: object) -> object:
        if isinstance(content, list) and all(isinstance(part, dict) for part in content):
            return "".join(str(part.get("text", "")) for part in content)
        return content

    @property
    def is_reply(self) -> bool:
        return self.role == "assistant"

    def text(self) -> str:
        """As a local model would have written it."""
        parts = [f"<think>\n{self.reasoning.strip()}\n</think>" if self.reasoning else ""]
        parts.append(self.content)
        for call in self.tool_calls:
            name, arguments = json.dumps(call.function.name), call.function.arguments
            body = arguments if isinstance(arguments, str) else json.dumps(arguments)
            parts.append(f'<tool_call>\n{{"name": {name}, "arguments": {body}}}\n</tool_call>')
        return "\n".join(filter(None, parts))

    def move(self, tools: Tools) -> Move | None:
        return read(self.text(), tools)
