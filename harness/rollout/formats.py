"""The forms of reply that a protocol may ask for. The environment's action is the first tool."""

import json
import re
from abc import ABC, abstractmethod
from textwrap import dedent

from harness.core.types import Call, Tool
from harness.rollout.reader import THINK, THOUGHT_LABEL, fences, split_thinking
from harness.rollout.tool_calls import Tools

_OPENING_FENCE = re.compile(r"^[^\S\n]*```\w*[^\S\n]*\n", re.MULTILINE)
_CLOSING_FENCE = re.compile(r"```[^\S\n]*$", re.MULTILINE)


class ActionFormat(ABC):
    uses_template_tools = False
    """Whether the chat template declares the tools, and observations come in its `tool` role."""
    reasons = False
    """Whether it asks for a thought."""
    tools: Tools = ()
    """Its own, besides the episode's."""
    ending = ""
    """A pattern that ends with the line break after a whole action."""

    @abstractmethod
    def instructions(self, tools: Tools) -> str: ...

    @abstractmethod
    def write(self, call: Call, tools: Tools, remark: str = "") -> str: ...

    @abstractmethod
    def parse(self, reply: str, tools: Tools) -> Call | None:
        """Strictly: of a reply in this very form."""

    def up_to_action(self, reply: str) -> str | None:
        """As far as the line that completes its first action in this form, if one does."""
        start = reply.rfind("</think>") + len("</think>") if "</think>" in reply else 0
        found = self.ending and re.search(self.ending, reply[start:].partition("<think>")[0])
        return reply[: start + found.end()] if found else None


class PlainText(ActionFormat):
    def instructions(self, tools: Tools) -> str:
        action, *others = tools
        lines = [f"Reply with one line that holds only the {action.parameter}."]
        if action.language:
            lines = [f"Reply with the {action.parameter} in one ```{action.language} block."]
        lines += [f"Or reply {t.name}({t.parameter}). {t.description}" for t in others]
        return "\n".join(lines)

    def write(self, call: Call, tools: Tools, remark: str = "") -> str:
        if call.tool == tools[0].name and tools[0].language:
            remark = remark.replace("```", "'''")  # an earlier block would be taken for the code
            return f"{remark}\n```{tools[0].language}\n{call.argument}\n```".lstrip()
        return _labelled(call, tools, remark) if remark else spelt(call, tools)

    def parse(self, reply: str, tools: Tools) -> Call | None:
        """Code is the first fenced block, unless that only holds a call of another tool."""
        action, text = tools[0], split_thinking(reply)[1]
        block = _first_block(text) if action.language else None
        call = self._parse_line(text if block is None else block, tools)
        if not action.language or (call and call.tool != action.name):
            return call
        code = dedent(block or "").strip()
        return Call(action.name, code) if code else None

    def _parse_line(self, text: str, tools: Tools) -> Call | None:
        """One line, or among several the one that starts with `Action:`."""
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        marked = [line[7:].strip() for line in lines if line[:7].lower() == "action:"]
        candidates = marked or lines
        return _read_line(candidates[0], tools) if len(candidates) == 1 else None


class ToolCalls(ActionFormat):
    """Qwen3's: JSON between `<tool_call>` tags."""

    uses_template_tools = True

    def instructions(self, tools: Tools) -> str:
        return "End each reply with exactly one tool call."

    def write(self, call: Call, tools: Tools, remark: str = "") -> str:
        (parameter,) = (tool.parameter for tool in tools if tool.name == call.tool)
        body = json.dumps({"name": call.tool, "arguments": {parameter: call.argument}})
        return f"{remark}\n<tool_call>\n{body}\n</tool_call>".lstrip()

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


class ActionLine(ActionFormat):
    ending = r"(?m)^Action: (?!(?:act|\w*finish)\n)\w.*+\n"  # a tool's bare name awaits its input

    def instructions(self, tools: Tools) -> str:
        ask = f'Reply with one {tools[0].parameter}, after "Action:", and then stop.'
        return _with_others(ask, tools)

    def write(self, call: Call, tools: Tools, remark: str = "") -> str:
        return _labelled(call, tools, remark)

    def parse(self, reply: str, tools: Tools) -> Call | None:
        """All that follows the label is the command, as in ETO."""
        return _read_line(split_thinking(reply)[1].partition("Action:")[2].strip(), tools)


class ThoughtAction(ActionLine):
    reasons = True

    def instructions(self, tools: Tools) -> str:
        ask = f'Reply with a line "Thought: ...", then a line "Action: {tools[0].parameter}".'
        return _with_others(ask, tools)

    def write(self, call: Call, tools: Tools, remark: str = "") -> str:
        return _labelled(call, tools, f"Thought: {_unlabelled(remark)}" if remark else "")


class Tags(ActionFormat):
    ending = r"\A(?s:.*?)</action>.*+\n"
    reasons = True

    def instructions(self, tools: Tools) -> str:
        ask = (
            "Reason first, between <think> and </think>. Then give your "
            f"{tools[0].parameter} between <action> and </action>."
        )
        return _with_others(ask, tools)

    def write(self, call: Call, tools: Tools, remark: str = "") -> str:
        thought = f"<think>{_unlabelled(remark)}</think>\n" if remark else ""
        return f"{thought}<action>{spelt(call, tools)}</action>"

    def parse(self, reply: str, tools: Tools) -> Call | None:
        """As in verl-agent: lower-cased, and even where the thinking was not closed."""
        for text in (split_thinking(reply)[1], reply):
            if len(parts := re.split(r"(?i)</?action>", text, maxsplit=2)) == 3:
                call = _read_line(dedent(parts[1]).strip(), tools)
                if call and call.tool == tools[0].name and tools[0].ignore_case:
                    return call._replace(argument=call.argument.lower())
                return call
        return None


class OneLine(ActionFormat):
    """ReAct's: a thought is a turn of its own."""

    reasons = True
    tools = (THINK,)
    ending = r"\A\s*+.++\n"

    def instructions(self, tools: Tools) -> str:
        ask = f'Reply with one line: the next {tools[0].parameter}, or "think: " and a thought.'
        return _with_others(ask, tuple(tool for tool in tools if tool != THINK))

    def write(self, call: Call, tools: Tools, remark: str = "") -> str:
        return f"think: {call.argument}" if call.tool == THINK.name else spelt(call, tools)

    def parse(self, reply: str, tools: Tools) -> Call | None:
        line = split_thinking(reply)[1].strip().partition("\n")[0].removeprefix(">").strip()
        if line.startswith("think:"):
            return Call(THINK.name, line.removeprefix("think:").strip() or "...")
        return _read_line(line, tools)


class Fenced(ActionFormat):
    ending = r"\A(?>(?s:.*?)```python\n)(?s:.*?)```[^\S\n]*\n"

    def instructions(self, tools: Tools) -> str:
        action = tools[0]
        ask = (
            f"Reply with your {action.parameter} in one ```{action.language} block, and then stop."
        )
        return _with_others(ask, tools)

    def write(self, call: Call, tools: Tools, remark: str = "") -> str:
        remark = remark.replace("```", "'''")
        return f"{remark}\n```{tools[0].language}\n{spelt(call, tools)}\n```".lstrip()

    def parse(self, reply: str, tools: Tools) -> Call | None:
        """The first block in the tool's language, as AppWorld's own agent has it."""
        text = split_thinking(reply)[1]
        block = next((b for b in fences(text) if b.language == tools[0].language), None)
        return _read_line(block.content, tools) if block else None


def action_format(name: str, action: Tool) -> ActionFormat:
    """Code does not fit on a line, so those forms put it in a fence."""
    lines = {"action": ActionLine(), "thought_action": ThoughtAction(), "line": OneLine()}
    if name in lines:
        return Fenced() if action.language else lines[name]
    return {"tools": ToolCalls(), "text": PlainText(), "tags": Tags(), "fenced": Fenced()}[name]


def spelt(call: Call, tools: Tools) -> str:
    return call.argument if call.tool == tools[0].name else f"{call.tool}({call.argument})"


def _labelled(call: Call, tools: Tools, remark: str) -> str:
    # A second marked line would be taken for the action.
    lines = [re.sub(r"(?i)^(\s*action):", r"\1 -", text) for text in remark.splitlines()]
    return "\n".join([*lines, f"Action: {spelt(call, tools)}"])


def _unlabelled(remark: str) -> str:
    label = THOUGHT_LABEL.match(remark)
    return remark[label.end() :] if label else remark


def _with_others(ask: str, tools: Tools) -> str:
    place = f"In place of the {tools[0].parameter} you may write"
    return "\n".join(
        [ask, *(f"{place} {t.name}({t.parameter}). {t.description}" for t in tools[1:])]
    )


def _read_line(line: str, tools: Tools) -> Call | None:
    name, bracket, rest = line.partition("(")
    if name.strip() not in (tool.name for tool in tools[1:]):
        return Call(tools[0].name, line) if line else None
    argument = rest[:-1].strip().strip("\"'") if bracket and rest.endswith(")") else ""
    return Call(name.strip(), argument) if argument else None


def _first_block(text: str) -> str | None:
    """By two searches, since one pattern would scan the rest again from every unclosed fence."""
    opening = _OPENING_FENCE.search(text)
    if opening and (closing := _CLOSING_FENCE.search(text, opening.end())):
        return text[opening.end() : closing.start()].rstrip()
    return None
