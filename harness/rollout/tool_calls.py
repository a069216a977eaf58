"""Finds a tool call in a reply, in any model family's dialect.

A library's parser must be told the family and needs the whole envelope. Here the family may be
unknown, as behind an endpoint, and a closing tag is often wrong.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from harness.core.types import Call, Tool

Tools = tuple[Tool, ...]

MOST_OBJECTS = 32
"""Of JSON to try in one reply, since each try may read to its end."""
_NAMES = ("name", "tool", "tool_name", "function", "action")
_ARGUMENTS = ("arguments", "parameters", "args", "action_input", "tool_input", "input")
_MARKUP_DIALECTS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        # Qwen3-Coder, Nemotron, MiniCPM, and the `invoke` of DeepSeek and others
        r"<[^<>\n]{0,16}(?:function|invoke)(?:=| name=)\"?(\w+)\"?>\s*<[^<>\n]{0,16}param[^<>\n]*>"
        r"(.*?)(?:</[^<>\n]{0,16}(?:param|function|invoke|tool_call)|\Z)",
        # GLM
        r"<tool_call>\s*(\w+)\s*<arg_key>\w+</arg_key>\s*<arg_value>(.*?)(?:</arg_value>|\Z)",
        # Gemma
        r"\bcall:(\w+)\{\w+:(?:<\|\"\|>|<escape>)(.*?)(?:<\|\"\|>|<escape>|\Z)",
    )
]
_STRING = r"""(?s:"{3}.*?"{3}|'{3}.*?'{3})|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_PYTHON_CALL = re.compile(rf"(\w+)\(\s*+(?:\w+\s*+=\s*+)?({_STRING})\s*+\)")
_PYTHON_CALLS_OPEN = re.compile(r"(?:<\|tool_call_start\|>|<function_calls>|<tool_call>)\s*+\[?")
_NAME_BEFORE = 64
_decode = json.JSONDecoder(strict=False).raw_decode


class Found(NamedTuple):
    start: int
    call: Call | None
    """None where the envelope is clear, and holds nothing that can be called."""
    named: bool = True
    """Whether it names its tool. If not, it may be mere data."""


def find_calls(text: str, tools: Tools) -> Iterator[Found]:
    """The first in each dialect."""
    for dialect in _MARKUP_DIALECTS:
        if found := dialect.search(text):
            escaped = re.fullmatch(r"(?s)<!\[CDATA\[(.*)\]\]>", found[2])
            yield Found(found.start(), _call(found[1], escaped[1] if escaped else found[2], tools))
    opening = _PYTHON_CALLS_OPEN.search(text)
    if opening and (call := python_call(text[opening.end() :], tools)):
        yield Found(opening.start(), call)
    yield from islice(_json_calls(text, tools), 1)


def python_call(text: str, tools: Tools) -> Call | None:
    """Of a text that begins like `act(command="look")`."""
    if found := _PYTHON_CALL.match(text):
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return _call(found[1], ast.literal_eval(found[2].replace("\n", "\\n")), tools)
    return None


def _json_calls(text: str, tools: Tools) -> Iterator[Found]:
    end = 0
    if '"' not in text:  # as Python would print it
        text = text.replace("'", '"')
    for brace in islice(re.finditer(r'\{\s*"', text), MOST_OBJECTS):
        if (start := brace.start()) < end:
            continue
        try:
            value, end = _decode(text, start)
            found = _of_object(value, text[max(0, start - _NAME_BEFORE) : start], tools)
        except (ValueError, RecursionError):
            continue
        if found:
            yield found._replace(start=start)


def _of_object(given: dict[str, Any], before: str, tools: Tools) -> Found | None:
    value = {key.lower(): part for key, part in given.items()}
    for key in ("tool_calls", "tool_call", "function_call", "function", "action"):
        inner = value.get(key)
        inner = inner[0] if isinstance(inner, list) and inner else inner
        if isinstance(inner, dict):
            return _of_object(inner, "", tools)
    name = next((value[key] for key in _NAMES if isinstance(value.get(key), str)), None)
    arguments = next((value[key] for key in _ARGUMENTS if key in value), None)
    if name and arguments is not None:
        return Found(0, _call(name, arguments, tools))
    # DeepSeek, Mistral and gpt-oss name the tool before its arguments.
    names = [name] if name else re.findall(r"\w+", before)[::-1]
    for tool in (tool for word in names for tool in tools if tool.name == word):
        if tool.parameter in value:
            return Found(0, _call(tool.name, value, tools))
    keys = dict.fromkeys((tools[0].parameter, "action", "command"), tools[0])
    for key, tool in (keys | {tool.name: tool for tool in tools}).items():
        if call := _call(tool.name, value.get(key), tools):
            return Found(0, call, named=False)
    return None


def _call(name: str, arguments: object, tools: Tools) -> Call | None:
    """A tool has one argument, so its name does not matter unless there are several."""
    name = name.removeprefix("functions.")
    tool = next((tool for tool in tools if tool.name.lower() == name.lower()), None)
    if tool is None:
        return None
    if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            inner = json.loads(arguments)
            arguments = inner if tool.parameter in inner else arguments
    if isinstance(arguments, dict):
        only = next(iter(arguments.values())) if len(arguments) == 1 else None
        arguments = arguments.get(tool.parameter, only)
    # JSON can spell a lone surrogate, which is not text.
    if not isinstance(arguments, str) or re.search("[\ud800-\udfff]", arguments):
        return None
    return Call(tool.name, arguments.strip("\n")) if arguments.strip() else None
