"""Ways in which models wrap one action."""

import json


def _call(name, key, **arguments):
    return json.dumps({"name": name, key: arguments})


def _act(command, key="arguments"):
    return _call("act", key, command=command)


def _template(text):
    return lambda command: text.replace("@", command)


COMMAND_FORMS = {
    name: _template(text)
    for name, text in {
        "bare": "@",
        "tags": "<think>next</think>\n<action>@</action>",
        "tags twice": "<think>a</think><action>@</action><think>b</think><action>help</action>",
        "unclosed tag": "<action> @",
        "thinking that the template opened": "Action: help?</think>\n\n@",
        "label on the thought's line": "Thought: next. Action: @",
        "unclosed thinking": "<think>next\n<action>@</action>",
        "answer tags": "<think>next</think><answer>@</answer>",
        "tags after a label": "Action: <action>@</action>",
        "a tag that is only named": "I may skip `<action>`.\nAction: @",
        "brackets": "Action: [@]",
        "label in backticks": "`Action: @`",
        "label in a sentence": "My next action is: @",
        "python dict": "{'action': '@'}",
        "unquoted call": "Action: act(@)",
        "prompt sign": "> @",
        "backticks": "`@`",
        "backticks in talk": "I will try `@` now.",
        "full stop": "@.",
        "quotes": '"@".',
        "label on its own line": "Thought:\nnext.\n\nAction:\n@",
        "short labels": "Think: next.\n\nAct: @",
        "numbered labels": "Thought 3: The best action: unclear.\nAction 3: @",
        "bold label": "**Action:** @",
        "bold line": "**Action: @**",
        "heading": "### Action\n@",
        "label and fence": "Action:\n```\n@\n```",
        "langchain": "Action: act\nAction Input: @",
        "fence": "```\n@\n```",
        "talk first": "I need to find the mug.\n@",
        "list": "1. @\n2. help",
        "python call": 'act(command="@")',
        "xml": "<tool_call>\n<function=act>\n<parameter=command>\n@\n</parameter>\n</function>\n"
        "</tool_call>",
        "invented observations": "Action: @\nObservation: You see a mug 1.\nAction: help",
        "invented observations, bare": "@\nYou see a mug 1.\n> help\nNothing happens.",
        "end token": "@<|eot_id|>",
    }.items()
} | {
    "capital": str.capitalize,
    "action in json": lambda command: json.dumps({"thought": "Action: help", "action": command}),
    "llama": lambda command: _act(command, "parameters"),
    "json without tags": _act,
    "json in a fence": lambda command: f"```json\n{_act(command)}\n```",
    "wrong closing tag": lambda command: f"<tool_call>\n{_act(command)}\n</tool_response>",
    "missing brace": lambda command: f"<tool_call>\n{_act(command)[:-1]}\n</tool_call>",
    "arguments as text": lambda command: json.dumps(
        {"name": "act", "arguments": json.dumps({"command": command})}
    ),
    "two calls": lambda command: "\n".join(
        f"<tool_call>\n{_act(text)}\n</tool_call>" for text in (command, "help")
    ),
}

CODE_FORMS = {
    name: _template(text)
    for name, text in {
        "fence": "```python\n@\n```",
        "short language": "```py\n@\n```",
        "no language": "```\n@\n```",
        "a bare block first": "It printed:\n```\n[1]\n```\nSo:\n```python\n@\n```",
        "a json block first": '```json\n{"action": "login"}\n```\n```python\n@\n```',
        "opens mid-line": "Let me see. ```python\n@\n```",
        "unclosed": "Code:\n```python\n@",
        "text after": "```python\n@\n``` That should do.",
        "two blocks": "```python\n@\n```\nOutput:\n```\n1\n```\n```python\nprint(2)\n```",
        "code tags": "<code>\n@\n</code>",
        "bare": "@",
    }.items()
} | {"tool call": lambda code: f"<tool_call>{_call('execute', 'arguments', code=code)}</tool_call>"}
