"""The one reader of replies. It takes a command out of any envelope, and never mends it."""

import re
from collections.abc import Iterator
from textwrap import dedent
from typing import NamedTuple

from harness.core.types import Call, Tool
from harness.rollout.tool_calls import Found, Tools, find_calls, python_call

THINK = Tool("think", "Think, in place of an action.", "thought", "OK.")
MOST_WORDS = 8
"""In an unmarked line that begins with no verb of the game. A longer one is talk."""

_THINKING_OPENS = (
    r"<(?:think|thinking|thought|reasoning)>|\[THINK\]|<\|channel>thought"
    r"|<\|channel\|>analysis<\|message\|>"
)
_THINKING_CLOSES = r"</(?:think|thinking|thought|reasoning)>|\[/THINK\]|<channel\|>"
_OPENED_BY_TEMPLATE = re.compile(rf"(?is)((?:(?!{_THINKING_OPENS}).)*+)")
_THINKING = re.compile(rf"(?is)(?:{_THINKING_OPENS})(.*?)(?:{_THINKING_CLOSES}|<\|end\|>|\Z)")
_CONTROL = re.compile(r"(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>|<\|\w{1,32}\|>")
_ENVELOPE_BEGUN = re.compile(r"(?i)(?:<tool_call>|```\w*|\[TOOL_CALLS\]|[\[\s])+")
_OBSERVATION = re.compile(r"(?im)^[*# ]{0,8}(?:observation|obs)(?: \d+)?\**:")
_ACTION_LABEL = re.compile(
    r"(?m)(?:(?:^[*_#>`\- \t]{0,8}|(?<=[.!?]) [*_]{0,2})"
    r"(?i:(?:my )?(?:next |final )?(?:action(?: input| is)?|act|command))"
    r"|(?<= )[*_]{0,2}(?:Action|ACTION))(?: ?\d{1,3})?[*_]{0,2} ?[:\uff1a](?:[*_]{1,2}(?=\s))?"
    r"|^#{1,4} (?i:action)[ \t]*$"
)
THOUGHT_LABEL = re.compile(
    r"(?i)[*_#> ]{0,8}(?:thought|think|thinking|reason|reasoning|plan)(?: ?\d{1,3})?\**:\**\s*"
)
_INPUT_LABEL = re.compile(r"(?i)\s*\**action input\**:\**[ \t]*(.*)")
_FENCE = re.compile(r"(?s)```(?:([\w+-]*)[^\S\n]*\n|(python) )?(.*?)(?:\n```|```(?![^\s.<])|\Z)")
_WRAPPED = re.compile(
    r"(?s)(`{1,3}|\*\*?)(.+)\1|\"([^\"]+)\"|'([^']+)'|(?:>\s|(?:Assistant|Agent):)(.+)"
)
_BRACKETED = re.compile(r"\[(.+)\]|\\boxed\{(.+)\}")
_BULLET = re.compile(r"(?:[-*>]|\d{1,2}[.)])\s+|>(?=[a-zA-Z])")
_TALK = re.compile(r"[?!:,]$|[.?!] +\S|^(?:I|I'\w+|You|We|Let|Let's|The|This|It|There|Sure)\b")
_CODE = re.compile(r"[\w.]+\(|\w+ ?= ?\S|import \w|from [\w.]+ import |for \w+ in ")


class Move(NamedTuple):
    """A reply apart from any form."""

    call: Call
    remark: str = ""
    """Said before the call."""
    reasoning: str = ""


class Fence(NamedTuple):
    start: int
    language: str
    content: str


def read(reply: str, tools: Tools) -> Move | None:
    """The first action outside thinking. The environment's own action is the first tool."""
    reasoning, text = split_thinking(reply)
    # What follows an observation that the model made up answers that, and not the world.
    invented = _OBSERVATION.search(text)
    for part in [text[: invented.start()], text] if invented else [text]:
        found = _first_code(part, tools) if tools[0].language else _first_command(part, tools)
        if found:
            call = found.call and _unwrapped(found.call, tools)
            return Move(call, _remark(part[: found.start]), reasoning) if call else None
    # A model that was asked for both kinds of tag often forgets to close the first.
    thought, tag, rest = reasoning.rpartition("<action>")
    if tag and rest.endswith("</action>") and "</think>" not in reply:
        return read(f"<think>{thought}</think>{tag}{rest}", tools)
    return None


def split_thinking(reply: str) -> tuple[str, str]:
    """The thinking and the rest. A call inside thinking, closed or not, is only a thought."""
    head = _OPENED_BY_TEMPLATE.match(reply)
    assert head
    closing = re.search(f"(?i){_THINKING_CLOSES}", head[1])
    opened, rest = (reply[: closing.start()], reply[closing.end() :]) if closing else ("", reply)
    thoughts = (thought.strip() for thought in [opened, *_THINKING.findall(rest)])
    return "\n".join(filter(None, thoughts)), _THINKING.sub("", rest)


def without_thinking(reply: str) -> str:
    """As a history shows it: never empty, which servers refuse."""
    return split_thinking(reply)[1].strip() or "."


def fences(text: str) -> Iterator[Fence]:
    """Wherever on a line they open. The last may be unclosed."""
    for found in _FENCE.finditer(text):
        if content := dedent(found[3]).strip():
            yield Fence(found.start(), (found[1] or found[2] or "").lower(), content)


def other_call(line: str, tools: Tools) -> Call | None:
    """Of a tool that is not the environment's action, as `finish(text)` or `finish: text`."""
    found = re.fullmatch(r"(?s)(\w+)(?:\s?\((.*)\)[^()]*|\s?\[(.*)\]|\s?:(.*)|\s(.*))", line)
    names = {tool.name.lower(): tool.name for tool in tools[1:]}
    if not found or found[1].lower() not in names:
        return None
    argument = (found[2] or found[3] or found[4] or found[5] or "").strip().strip("\"'")
    return python_call(line, tools) or (Call(names[found[1].lower()], argument))


def _first_command(text: str, tools: Tools) -> Found | None:
    if marked := [*find_calls(text, tools), *_tagged(text, tools), *_labelled(text, tools)]:
        return min(marked, key=lambda found: found.start)
    action, text = tools[0], _CONTROL.sub("", text)
    if THINK in tools and (call := other_call(text.strip().removeprefix("> "), (action, THINK))):
        return Found(0, call._replace(argument=call.argument.partition("\n")[0]))
    if (fence := next(fences(text), None)) and fence.language != "json":
        return Found(fence.start, Call(action.name, fence.content.partition("\n")[0]))
    return _unmarked(text, tools)


def _first_code(text: str, tools: Tools) -> Found | None:
    """A block in the tool's language beats one in none, which may be output or data."""
    action, blocks = tools[0], list(fences(text))
    own = (b for b in blocks if b.language and action.language.startswith(b.language.rstrip("3")))
    calls = list(find_calls(text, tools))
    marked = [
        *(found for found in calls if found.named and found.call),
        *(Found(block.start, Call(action.name, block.content)) for block in own),
        *(found for found in _tagged(text, tools) if text[found.start - 1 : found.start] in "\n>"),
    ]
    lines = (Found(at, other_call(line, tools)) for at, line in _lines(text) if "(" in line)
    fenced_from = blocks[0].start if blocks else len(text)
    marked += [found for found in lines if found.call and found.start < fenced_from]
    if marked:
        return min(marked, key=lambda found: found.start)
    bare = (block for block in blocks if not block.language and block.content[0] not in "{[")
    weak = [*calls, *(Found(block.start, Call(action.name, block.content)) for block in bare)]
    label = _ACTION_LABEL.search(text)
    rest = text[label.end() :].strip() if label else text.strip()
    if _CODE.match(rest):
        weak.append(Found(label.start() if label else 0, Call(action.name, rest)))
    return min(weak, key=lambda found: found.start, default=None)


def _tagged(text: str, tools: Tools) -> Iterator[Found]:
    """Between `<action>` tags, or those of a tool or a verb, as in `<search>..</search>`."""
    action = tools[0]
    own = {tool.name: tool.name for tool in tools}
    own |= dict.fromkeys({"action", "answer", action.parameter} - {*action.verbs}, action.name)
    names = "|".join(map(re.escape, [*own, *action.verbs]))
    if found := re.search(
        rf"(?is)(?<!`)<({names})>(.*?)(?:</\1>|<\1>|\Z)|\[action\](.*?)(?:\[/|\Z)", text
    ):
        name, content = (found[1] or "action").lower(), found[2] or found[3] or ""
        if name not in own:
            content = f"{name} {content.strip()}"
        yield Found(found.start(), _inside(own.get(name, action.name), content, tools))


def _labelled(text: str, tools: Tools) -> Iterator[Found]:
    """After `Action:`, on its line or the next."""
    if label := _ACTION_LABEL.search(text):
        rest = text[label.end() :].strip()
        line, _, after = rest.partition("\n")
        if label[0].count("**") == 1 or line.count("`") in (1, 3):  # a mark opened before the label
            rest = rest if line.startswith("`") else line.rstrip().rstrip("*`")
        if given := _INPUT_LABEL.match(after):  # LangChain's
            named = next((tool for tool in tools if tool.name == line.strip()), None)
            rest = given[1] if named else f"{line.strip()} {given[1]}"
            yield Found(label.start(), _inside((named or tools[0]).name, rest, tools))
        else:
            yield Found(label.start(), _inside(tools[0].name, rest, tools))


def _inside(tool: str, content: str, tools: Tools) -> Call | None:
    """One envelope may hold another."""
    content = dedent(content).strip()
    nested = content.startswith(("{", "[{", "```json", "<tool_call>"))
    if nested and (inner := next(find_calls(content, tools), None)):
        return inner.call
    if content.startswith("<action>"):
        content = content.removeprefix("<action>").partition("</action>")[0].strip()
    content = _unfenced(content)
    if not tools[0].language:
        line = _CONTROL.sub("", content.partition("\n")[0])
        content = re.split(r"(?<=\S) (?:Observation|Thought|Action)(?: \d+)?:|</\w+>$", line)[0]
    return Call(tool, content)


def _unmarked(text: str, tools: Tools) -> Found | None:
    """The first line that looks like a command, rather than like talk about one."""
    action, likely = tools[0], []
    lines = list(_lines(text))
    for (start, line), (_, previous) in zip(lines, [(0, ""), *lines], strict=False):
        if THOUGHT_LABEL.match(line) or line.startswith(("{", "}", "<", "```", '["')):
            continue
        bullet = _BULLET.match(line)
        command = _bare(line[bullet.end() :] if bullet else line)
        word = re.split(r"\W", command.lstrip("["), maxsplit=1)[0].lower()
        known = word in action.verbs or any(word == tool.name for tool in tools)
        talk = bool(_TALK.search(command) or THOUGHT_LABEL.fullmatch(previous))
        short = len(command.split()) <= MOST_WORDS and not talk
        if known or (short if action.verbs else len(lines) == 1 or not talk):
            likely.append((not known, talk, start, command))
    if likely:
        unknown, _, start, command = min(likely)
        if not (unknown and action.verbs and len(lines) > 1):
            return Found(start, Call(action.name, command))
    for span in re.finditer(r"`([^`\n]+)`|\*\*([^*\n]+)\*\*", text):
        if (command := span[1] or span[2]).partition(" ")[0].lower() in action.verbs:
            return Found(0, Call(action.name, command))
    return None


def _unwrapped(call: Call, tools: Tools) -> Call | None:
    action = tools[0]
    if call.tool == action.name:
        text = call.argument
        command = _unfenced(dedent(text).strip()) if action.language else _bare(text)
        if action.language and not re.match(r"\w+\(", command):
            call = Call(action.name, command)
        elif command.lower().rstrip(".") in (tool.name for tool in tools[1:]):
            return None
        else:
            inner = other_call(command, tools) or python_call(command.removeprefix("["), tools)
            own = re.fullmatch(rf"{re.escape(action.name)}\((.+)\)", command)
            call = inner or Call(action.name, own[1] if own else command)
    argument = call.argument.strip()
    if call.tool == action.name and action.ignore_case:
        argument = _bare(argument.removesuffix("."))
        if bracketed := _BRACKETED.fullmatch(argument):
            argument = bracketed[1] or bracketed[2]
        argument = argument.removesuffix(".").lower()
    return call._replace(argument=argument) if argument else None


def _unfenced(text: str) -> str:
    return next((fence.content for fence in fences(text)), "") if text.startswith("```") else text


def _bare(text: str) -> str:
    """Without quotes, backticks or bold around it."""
    for _ in range(3):
        if found := _WRAPPED.fullmatch(text := text.strip()):
            text = found[2] or found[3] or found[4] or found[5]
    return text.strip()


def _lines(text: str) -> Iterator[tuple[int, str]]:
    return ((line.start(), line[0].strip()) for line in re.finditer(r".+", text) if line[0].strip())


def _remark(before: str) -> str:
    """Without the start of the call's own envelope."""
    lines = re.split(r"<[|\uff5c]|\[TOOL_CALLS\]|<tool_call>", before)[0].strip().splitlines()
    while lines and (_ENVELOPE_BEGUN.fullmatch(lines[-1]) or _ACTION_LABEL.fullmatch(lines[-1])):
        lines.pop()
    return "\n".join(lines).strip()
