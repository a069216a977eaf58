"""How an agent writes a call. Each format takes the environment's action as the first tool."""

import json
import re
from textwrap import dedent
from typing import NamedTuple, Protocol

from harness.core.types import Call, Tool

Tools = tuple[Tool, ...]

_OPENING_FENCE = re.compile(r"^[^\S\n]*```\w*[^\S\n]*\n", re.MULTILINE)
_CLOSING_FENCE = re.compile(r"```[^\S\n]*$", re.MULTILINE)


class ActionFormat(Protocol):
    uses_template_tools: bool
    """Whether the chat template declares the tools, and observations come in its `tool` role."""

    def instructions(self, tools: Tools) -> str: ...

    def parse(self, reply: str, tools: Tools) -> Call | None: ...

    def write(self, call: Call, tools: Tools, remark: str = "") -> str: ...


class PlainText:
    uses_template_tools = False

    def instructions(self, tools: Tools) -> str:
        action, *others = tools
        lines = [f"Reply with one line that holds only the {action.parameter}."]
        if action.language:
            lines = [f"Reply with the {action.parameter} in one ```{action.language} block."]
        lines += [f"Or reply {t.name}({t.parameter}). {t.description}" for t in others]
        return "\n".join(lines)

    def parse(self, reply: str, tools: Tools) -> Call | None:
        """Code is the first fenced block, unless that only holds a call of another tool."""
        action, text = tools[0], split_thinking(reply)[1]
        block = first_block(text) if action.language else None
        call = self._parse_line(block.code if block else text, tools)
        if not action.language or (call and call.tool != action.name):
            return call
        code = dedent(block.code).strip() if block else ""
        return Call(action.name, code) if code else None

    def _parse_line(self, text: str, tools: Tools) -> Call | None:
        """One line, or among several the one that starts with `Action:`."""
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        marked = [line[7:].strip() for line in lines if line[:7].lower() == "action:"]
        candidates = marked or lines
        if len(candidates) != 1 or not candidates[0]:
            return None
        name, bracket, rest = candidates[0].partition("(")
        if name.strip() not in (tool.name for tool in tools[1:]):
            return Call(tools[0].name, candidates[0])
        if not (bracket and rest.endswith(")")):
            return None
        argument = rest[:-1].strip().strip("\"'")
        return Call(name.strip(), argument) if argument else None

    def write(self, call: Call, tools: Tools, remark: str = "") -> str:
        if call.tool == tools[0].name and tools[0].language:
            remark = remark.replace("```", "'''")  # an earlier block would be taken for the code
            return f"{remark}\n```{tools[0].language}\n{call.argument}\n```".lstrip()
        line = call.argument if call.tool == tools[0].name else f"{call.tool}({call.argument})"
        # A second marked line would make the reply unreadable.
        lines = [re.sub(r"(?i)^(\s*action):", r"\1 -", text) for text in remark.splitlines()]
        return "\n".join([*lines, f"Action: {line}"]) if remark else line


class ToolCalls:
    """Qwen3's: JSON between `<tool_call>` tags."""

    uses_template_tools = True

    def instructions(self, tools: Tools) -> str:
        return "End each reply with exactly one tool call."

    def parse(self, reply: str, tools: Tools) -> Call | None:
        parts = re.split(r"</?tool_call>", split_thinking(reply)[1])
        try:
            _, body, _ = parts
            call = json.loads(body)
            (tool,) = (tool for tool in tools if tool.name == call["name"])
            argument = call["arguments"][tool.parameter].strip()
            argument.encode()  # JSON can spell a lone surrogate, which is not text
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return None
        return Call(tool.name, argument) if argument else None

    def write(self, call: Call, tools: Tools, remark: str = "") -> str:
        (parameter,) = (tool.parameter for tool in tools if tool.name == call.tool)
        body = json.dumps({"name": call.tool, "arguments": {parameter: call.argument}})
        return f"{remark}\n<tool_call>\n{body}\n</tool_call>".lstrip()


class Block(NamedTuple):
    before: str
    code: str


def first_block(text: str) -> Block | None:
    """By two searches, since one pattern would scan the rest again from every unclosed fence."""
    opening = _OPENING_FENCE.search(text)
    if opening and (closing := _CLOSING_FENCE.search(text, opening.end())):
        return Block(text[: opening.start()], text[opening.end() : closing.start()].rstrip())
    return None


def split_thinking(reply: str) -> tuple[str, str]:
    """The thinking and what follows. A call inside thinking, closed or not, is only a thought."""
    thinking, _, rest = reply.rpartition("</think>")
    return re.sub("</?think>", "", thinking).strip(), rest.partition("<think>")[0]
