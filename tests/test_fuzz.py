"""Whatever a model writes is read or refused. The long texts would hang a quadratic parser."""

import asyncio
from contextlib import suppress
from random import Random

import pytest

from harness import FINISH, SUB_FINISH, Call, Episode, Task, Turn
from harness.envs.alfworld.engine import Game
from harness.envs.alfworld.facts import GameError
from harness.envs.alfworld.prompts import ACT
from harness.envs.appworld.prompts import EXECUTE
from harness.envs.appworld.snapshot import ApiCall, Snapshot
from harness.envs.appworld.states import AppWorldStates
from harness.rollout.formats import PlainText, ToolCalls
from harness.rollout.messages import Message
from methods.explorer_zero.proposal import read_one_shot, read_proposal

PIECES = [
    *("\0", "\ud800", "\udfff", "\u2028", "\ufeff", "\x0c", "\r", "\n", "\t", " ", "é", "İ", "😀"),
    *"()[]{}\"'\\;:,.*#=-?",
    *("```", "```python\n", "<think>", "</think>", "<tool_call>", "</tool_call>", "Action:"),
    *("finish(", "Ends with:", " from ", "\\ud800", "null", "1e999", "9" * 5000, "0x" + "f" * 5000),
    *("(and", "(or", "(not", "(exists", "()", "lambda ", "await ", "**", "f'{", "print(", "apis."),
]
CODE = [
    "token = apis.venmo.login(username='ann', password=p['x'])['token']\nprint(token)",
    "for r in rows:\n    ids.append(r)\n    apis.venmo.pay(to=ids[0], amount=12.5)",
    "Pay Ann. Ends with: venmo.pay(to='ann', amount=12)",
]


def mangled(texts, count, seed=0):
    rng = Random(seed)
    for _ in range(count):
        text = rng.choice(texts)
        for _ in range(rng.randint(1, 4)):
            start = rng.randint(0, len(text))
            end = start + rng.choice([0, 0, 1, 8])
            text = (
                text[:start] + rng.choice(["", *PIECES]) * rng.choice([1, 1, 1, 300]) + text[end:]
            )
        yield text


def long(*forms, size=400_000):
    """`before|repeated|after`"""
    for form in forms:
        before, repeated, after = form.split("|")
        yield before + repeated * (size // len(repeated)) + after


def proposed(start, *turns):
    return Episode(Task("t", "train", ""), "", start=start, turns=list(turns))


@pytest.mark.parametrize("action", [ACT, EXECUTE])
def test_any_reply_gives_a_known_call_or_none(action):
    tools, forms = (action, SUB_FINISH, FINISH), (PlainText(), ToolCalls())
    replies = [f.write(Call(t.name, "go to bed 1"), tools, "Hm.") for f in forms for t in tools]
    huge = long("```\n| |x", "|```a\n|", "```\n|\n|x", "<tool_call>|[|</tool_call>", "|<think>|")
    read = 0
    for reply in [*mangled(replies, 1000), *huge]:
        move = Message(role="assistant", content=reply).move(tools)
        for call in filter(None, [*(form.parse(reply, tools) for form in forms), move and move[0]]):
            assert call.tool in [tool.name for tool in tools] and call.argument
            read += 1
    assert read > 100


def test_any_command_is_carried_out_only_if_it_is_admissible(lite):
    task = lite.tasks("train")[0]
    game = lite.game(task)
    allowed = game.admissible(game.start)
    huge = long("take |a from |\nx", "move |a to |\nx", "go to |a|", "| |look")
    for command in [*mangled([*allowed, *lite.reference_actions(task)], 2000), *huge]:
        _, after = game.step(game.start, command)
        assert (after is not game.start) == (command.strip() in allowed)


def test_any_description_of_an_alfworld_task_gives_a_verdict(lite):
    task, states = lite.tasks("train")[0], lite.state_model()
    episode = asyncio.run(lite.open(task, hidden=True))
    start, turns = asyncio.run(episode.state()), []
    for action in lite.reference_actions(task):
        asyncio.run(episode.step(action))
        turns.append(Turn("", Call(ACT.name, action), "", True, asyncio.run(episode.state())))
    written = ["Open the fridge. Ends with: soap bar (clean, on the shelf); mug (held)", "Tidy."]
    verdicts = set()
    for text in [*mangled(written, 400), *long("|a|", "|abcdefgh |", "x Ends with: mug (|held,|")]:
        last = Turn("", Call(FINISH.name, text), "", False, turns[-1].state)
        for read in (read_proposal, read_one_shot):
            proposal = read(proposed(start, *turns, last), states)
            assert proposal.rejection or (proposal.task.checkpoint and proposal.task.description)
            states.satisfies(proposal.task.checkpoint, start, last.state)
            verdicts.add(proposal.rejection)
    assert None in verdicts and len(verdicts) > 2


@pytest.mark.filterwarnings("error")
def test_any_code_is_analysed():
    states, start = AppWorldStates(), Snapshot()
    first = Snapshot(calls=(ApiCall("venmo.pay", ("to=ann",), True),))
    second = Snapshot(calls=first.calls * 2)
    deep = long(
        "|(|", "a|.b|", "a|()|", "|-|1", "1|+1|", "|{|:", "|if a:\n |", "'|x|'", size=10_000
    )
    parsed = 0
    for code in [*mangled(CODE, 400), *deep]:
        turns = [Turn("", Call(EXECUTE.name, code), "ann 12.5", True, s) for s in (first, second)]
        turns.append(Turn("", Call(FINISH.name, code), "", False, second))
        assert states.composition(turns, {0, 1})["distinct_apis"] == 1
        for read in (read_proposal, read_one_shot):
            proposal = read(proposed(start, *turns), states)
            assert proposal.rejection or proposal.task.checkpoint
        parsed += bool(states.action_type(code))
    assert parsed > 10


@pytest.mark.parametrize(("part", "count"), [("pddl_problem", 300), ("pddl_domain", 100)])
def test_any_pddl_is_played_or_refused(lite, part, count):
    source, played = lite.source(lite.tasks("train")[0]), 0
    for text in mangled([source[part]], count):
        with suppress(GameError):
            game = Game({**source, part: text})
            game.won(game.start)
            for command in game.admissible(game.start)[:3]:
                game.step(game.start, command)
            played += 1
    assert 0 < played < count


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ("(or |(opened a) |)", "over 256 alternatives"),
        ("(and |(or (opened a) (opened b)) |)", "over 256 alternatives"),
        ("(and |(opened a) |)", "over 64 facts"),
        ("|(and |", "balanced"),
    ],
)
def test_a_huge_goal_is_refused(lite, goal, message):
    problem = f"(define (problem p) (:goal {next(long(goal))}))"
    with pytest.raises(GameError, match=message):
        Game({**lite.source(lite.tasks("train")[0]), "pddl_problem": problem})
