"""Renders a conversation to token ids, with the model's own chat template."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from harness.core.errors import HarnessError
from harness.core.markup import defuse
from harness.core.types import Tool

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_OPENING, _REPLY, _OBSERVATION = "@OPENING@", "@REPLY@", "@OBSERVATION@"
_TEXT = re.compile(r"@TEXT(\d+)@")
_REPLY_TAGS = {"<think>", "</think>", "<tool_call>", "</tool_call>"}
"""A prompt may have to show these, and they cannot forge a turn."""
_DAY = {code: f"{datetime(2025, 1, 1):%{code}}" for code in "YymdBbAaHIMSpF"}
_STOPPED_CLOCK = (
    "{% macro strftime_now(form) %}{{ form"
    + "".join(f"|replace('%{code}', '{text}')" for code, text in _DAY.items())
    + " }}{% endmacro %}{{ '' }}"
)
"""Goes before a template, which may write today's date and so make runs differ from day to day."""
_FIRST_ROLES = ("system", "user")
_PROBE = Tool("probe_tool", "A probe.", "text")
_JSON_TOOL_CALLS = (_PROBE.name, "<tool_call>", '"arguments"')


class Chat:
    """The template is rendered around placeholders, never over a history.

    Templates such as Qwen3's rewrite earlier turns, and re-encoding changes token ids; either
    would train on other tokens than were sampled.
    """

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        thinking: bool = False,
        end_tokens: Collection[int] = (),
    ) -> None:
        """`end_tokens` are those of the model's generation configuration."""
        if not tokenizer.chat_template:
            raise HarnessError("The model has no chat template. Use an instruction-tuned model.")
        self.tokenizer = tokenizer
        self._thinking = thinking
        markup = [text for text in tokenizer.get_added_vocab() if len(text.strip()) > 1]
        self._markup = _any_of(markup)
        self._turn_markup = _any_of([text for text in markup if text not in _REPLY_TAGS])
        self._frame = lru_cache(maxsize=None)(self._render_frame)
        self._bridge = lru_cache(maxsize=None)(self._render_bridge)
        self.encode = lru_cache(maxsize=16_384)(self._encode)
        self.decode = lru_cache(maxsize=16_384)(self._decode)
        declaration = self._frame(_FIRST_ROLES, (_PROBE,))
        self.supports_tools = all(sign in declaration for sign in _JSON_TOOL_CALLS)
        """Whether the template declares tools and asks for their calls as Qwen3's does."""
        opened = self._bridge("user").rstrip().endswith("<think>")
        self.thinks = opened or (thinking and "</think>" in tokenizer.get_added_vocab())
        """Whether replies begin with reasoning between `<think>` tags."""
        self._think = "" if opened else "<think>\n"
        self.end_of_turn = self.encode(self._bridge("user"))[0]
        ends = {self.end_of_turn, tokenizer.eos_token_id, *end_tokens} - {None}
        self.stop_tokens = frozenset(ends | self._turn_openers())
        """A reply also ends where it would open a turn, so it cannot put words in another's."""

    def prompt(
        self, messages: Sequence[tuple[str, str]], tools: tuple[Tool, ...] = ()
    ) -> list[int]:
        """For the reply to these messages, each a role and a text."""
        roles, texts = zip(*messages, strict=True)
        frame = self._frame(roles, tools)
        rendered = _TEXT.sub(lambda found: defuse(texts[int(found[1])], self._turn_markup), frame)
        return list(self._encode(rendered))

    def after_reply(self, last_token: int, observation: str, role: str) -> Sequence[int]:
        """What follows a sampled reply: the observation, and the prompt for the next reply."""
        shown = defuse(observation, self._turn_markup)
        tokens = self.encode(self._bridge(role).replace(_OBSERVATION, shown))
        return tokens[1:] if last_token == self.end_of_turn else tokens

    def thought(self, reasoning: str) -> str:
        """How a reply opens where the model `thinks`."""
        return f"{self._think}{self.defuse(reasoning)}\n</think>\n\n"

    def defuse(self, text: str) -> str:
        return defuse(text, self._markup)

    def _turn_openers(self) -> set[int]:
        template = self.encode(self._frame(_FIRST_ROLES, ()) + self._bridge("user"))
        added = self.tokenizer.added_tokens_decoder
        return {token for token in template if token in added and added[token].special}

    def _encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def _decode(self, tokens: tuple[int, ...]) -> str:
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def _render_frame(self, roles: tuple[str, ...], tools: tuple[Tool, ...]) -> str:
        messages = [(role, f"@TEXT{number}@") for number, role in enumerate(roles)]
        if roles[0] != "system":
            return self._render(messages, tools)
        (_, system), (_, first), *rest = messages
        try:
            frame = self._render(messages, tools)
        except TemplateError:  # how a template says that it has no system role
            frame = ""
        if system not in frame:
            frame = self._render([("user", f"{system}\n\n{first}"), *rest], tools)
        return frame

    def _render_bridge(self, role: str) -> str:
        """From the token that ends a reply to the start of the next reply."""
        rendered = self._render([("user", _OPENING), ("assistant", _REPLY), (role, _OBSERVATION)])
        bridge = rendered.partition(_REPLY)[2].lstrip()
        if _OBSERVATION not in bridge or not self._markup.match(bridge):
            raise HarnessError("The model's chat template does not end a reply with one token.")
        return bridge

    def _render(self, messages: list[tuple[str, str]], tools: tuple[Tool, ...] = ()) -> str:
        schemas: list[Any] | None = [tool_schema(tool) for tool in tools] or None
        return str(
            self.tokenizer.apply_chat_template(
                [{"role": role, "content": content} for role, content in messages],
                tools=schemas,
                chat_template=dateless_template(self.tokenizer, schemas),
                add_generation_prompt=True,
                enable_thinking=self._thinking,
                tokenize=False,
            )
        )


def dateless_template(tokenizer: "PreTrainedTokenizerBase", tools: list[Any] | None = None) -> str:
    return _STOPPED_CLOCK + tokenizer.get_chat_template(tools=tools)


def _any_of(texts: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, texts)) or "(?!)")


def tool_schema(tool: Tool) -> dict[str, Any]:
    parameters = {
        "type": "object",
        "properties": {tool.parameter: {"type": "string", "description": f"The {tool.parameter}."}},
        "required": [tool.parameter],
    }
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}
