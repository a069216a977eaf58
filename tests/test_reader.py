"""The one reader, on the forms that real models and other harnesses write."""

import json
import time

import pytest

from harness import FINISH, SUB_FINISH, Call, Tool
from harness.envs.alfworld.prompts import ACT
from harness.envs.appworld.prompts import EXECUTE
from harness.envs.scienceworld.prompts import ACT as SCIENCE
from harness.envs.search.episode import ACT as SEARCH
from harness.models.chat import tool_schema
from harness.models.loading import load_tokenizer
from harness.rollout.formats import action_format
from harness.rollout.reader import THINK, read
from tests.helpers import NANO_FOLDER
from tests.reply_forms import CODE_FORMS, COMMAND_FORMS

TOOLS, CODE_TOOLS = (ACT, SUB_FINISH, FINISH), (EXECUTE, SUB_FINISH, FINISH)
FORMATS = ["tools", "text", "action", "thought_action", "tags", "line", "fenced"]


def call_in(reply, tools=TOOLS):
    move = read(reply, tools)
    return move and move.call


@pytest.mark.parametrize("form", COMMAND_FORMS)
@pytest.mark.parametrize("command", ["go to desk 1", "look", "put mug 1 in desk 1"])
def test_a_command_comes_out_of_its_envelope_unmended(form, command):
    assert call_in(COMMAND_FORMS[form](command)) == Call("act", command)


@pytest.mark.parametrize("form", CODE_FORMS)
def test_code_comes_out_of_its_envelope(form):
    code = 'for n in [1]:\n    print({"action": "Look."}, "<action>x</action>")'
    assert call_in(CODE_FORMS[form](code), CODE_TOOLS) == Call("execute", code)


@pytest.mark.parametrize(
    "template",
    [
        *("qwen3", "qwen3_coder", "llama3_1", "mistral_nemo", "mistral_large_4", "deepseekv3"),
        *("deepseekv3_v5", "deepseekv4_1_flash", "gemma4", "glm4moe", "gptoss", "lfm2_2_5"),
        *("minicpm5", "olmo3_instruct", "nemotron_3_nano", "inkling", "muse_spark"),
    ],
)
@pytest.mark.parametrize(
    ("tool", "argument"),
    [(ACT, "go to desk 1"), (FINISH, "Put a mug (any) down."), (EXECUTE, "a = 1\nprint(a)")],
    ids=["command", "finish", "code"],
)
def test_a_tool_call_as_its_makers_template_writes_it(published_template, template, tool, argument):
    tokenizer = load_tokenizer(NANO_FOLDER)
    tokenizer.chat_template = published_template(template)
    tools = CODE_TOOLS if tool is EXECUTE else TOOLS
    function = {"name": tool.name, "arguments": {tool.parameter: argument}}
    if template.startswith("deepseekv3"):
        function["arguments"] = json.dumps(function["arguments"])
    call = {"id": "abcdefghi", "type": "function", "function": function}
    said = {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": [call]}
    chat = [{"role": "user", "content": "@GO@"}, said]
    text = tokenizer.apply_chat_template(chat, tools=list(map(tool_schema, tools)), tokenize=False)
    assert call_in(text.rpartition("@GO@")[2], tools) == Call(tool.name, argument)


@pytest.mark.parametrize(
    "reply",
    [
        "finish(Put a mug down.)",
        'finish("Put a mug down.")',
        'Action: finish(description="Put a mug down.")',
        "Action: finish: Put a mug down.",
        "I am done.\n**Action:** `finish(Put a mug down.)`",
        "<action>finish[Put a mug down.]</action>",
        "Action: finish\nAction Input: Put a mug down.",
        '{"finish": "Put a mug down."}',
    ],
)
def test_a_description_keeps_its_case_and_its_full_stop(reply):
    assert call_in(reply) == Call("finish", "Put a mug down.")


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Action:",
        "Action: finish",
        "finish()",
        "<think>Action: look",
        "<think>Action: look</think>",
        "Thought: I should go to desk 1",
        "I am sorry, but I cannot help with that.",
        "What would you like me to do?",
        '{"name": "fly", "arguments": {"command": "look"}}',
        '{"name": "act", "arguments": {"command": 3}}',
        '{"name": "act", "arguments": {"command": "\\ud800"}}',
        '<tool_call>\n{"name": "act", "argu',
    ],
)
def test_what_holds_no_action_is_not_read(reply):
    assert call_in(reply) is None


@pytest.mark.parametrize(
    "reply", ["I will list the apps.", '```json\n{"a": 1}\n```', "```python\n```"]
)
def test_what_holds_no_code_is_not_read(reply):
    assert call_in(reply, CODE_TOOLS) is None


@pytest.mark.parametrize(
    ("tool", "reply", "command"),
    [
        (ACT, "grab the mug", "grab the mug"),
        (ACT, "Action: go to (desk)", "go to (desk)"),
        (ACT, "go to  desk1", "go to  desk1"),
        (SCIENCE, "0", "0"),
        (SCIENCE, "Action: 12.", "12"),
        (SEARCH, "Action: answer Apple Inc.", "answer Apple Inc."),
        (SEARCH, "<search>Who is X?</search>", "search Who is X?"),
        (SEARCH, "I know it now.\nAnswer: St. Kitts, mostly.", "Answer: St. Kitts, mostly."),
        (Tool("say", "Say a word.", "word"), "Hello, World!", "Hello, World!"),
    ],
)
def test_only_a_text_game_loses_case_and_nothing_else_changes(tool, reply, command):
    assert call_in(reply, (tool,)) == Call(tool.name, command)


def test_a_thought_is_a_turn_only_where_the_protocol_has_one():
    assert call_in("think: find a mug", (ACT, THINK)) == Call("think", "find a mug")
    assert call_in("think: find a mug") is None


def test_the_words_around_a_call_are_kept_apart():
    move = read("<think>Hm.</think>\nIt is near.\nAction: look\nObservation: Dust.", TOOLS)
    assert move == (Call("act", "look"), "It is near.", "Hm.")


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("tools", [TOOLS, CODE_TOOLS], ids=["game", "code"])
def test_each_format_is_read_back_strictly_and_by_the_reader(name, tools):
    form = action_format(name, tools[0])
    argument = "a = 1\nprint(a)" if tools[0].language else "go to desk 1"
    for call in (Call(tools[0].name, argument), Call("finish", "Put it (gently) down")):
        for remark in ("", "It is near."):
            written = form.write(call, tools, remark)
            assert form.parse(written, tools) == call_in(written, tools) == call


@pytest.mark.parametrize(
    ("name", "reply"),
    [("tags", "Action: look"), ("thought_action", "look"), ("fenced", "Action: look")],
)
def test_a_strict_format_takes_no_other(name, reply):
    assert action_format(name, ACT).parse(reply, TOOLS) is None


@pytest.mark.parametrize("tools", [TOOLS, CODE_TOOLS], ids=["game", "code"])
@pytest.mark.parametrize(
    "piece",
    [
        "{",
        '{"a":',
        "<think>",
        "<action>",
        "```",
        "`",
        "*",
        " ",
        "\n",
        "a\n",
        "Action",
        "act(",
        "[",
        "> ",
    ],
)
def test_a_huge_reply_is_read_without_a_hang(tools, piece):
    started = time.process_time()
    for reply in (piece * 100_000, f"Action: {piece * 100_000}x", f"{piece * 100_000}Action: x"):
        call = call_in(reply, tools)
        assert call is None or call.argument
    assert time.process_time() - started < 20  # a quadratic scan would take minutes
