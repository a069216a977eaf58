"""What each protocol shows, how it is chosen, and how its scores are kept apart."""

import asyncio
import json
import shutil
from itertools import chain, repeat
from pathlib import Path

import pytest

import harness
from harness import Brief, HarnessError, StopReason
from harness.core.run_folder import RunFolder
from harness.core.stored_run import IMPLIED, flatten, identity
from harness.envs.scienceworld.tasks import ETO_TASKS
from harness.evaluation.score_file import read_scores
from harness.experiment.api import flags
from harness.experiment.config import resolve, resolve_trained
from harness.experiment.protocol_files import presets, protocol_layer
from harness.experiment.study import read_study
from harness.rollout.agent import Agent
from harness.rollout.protocol import Protocol
from harness.sampling.base import ScriptedSampler
from tests import helpers
from tests.conversations import configured, converse, loop_of, perfect
from tests.helpers import NANO_FOLDER, assert_refused, rows, succeeded
from tests.reply_forms import COMMAND_FORMS

RELEASED = Path(__file__).parents[1] / "leaderboards/runs/alfworld/zero_rl-seed0-2dd2eb"
QUICK = {"eval.tasks": 2, "eval.samples": 1, "eval.curve_points": 0}


@pytest.mark.parametrize("form", COMMAND_FORMS)
def test_a_perfect_player_wins_in_every_form(lite, form):
    loop = loop_of(lite)
    for task in lite.tasks("train")[:6]:
        episode, _ = converse(loop, map(COMMAND_FORMS[form], lite.reference_actions(task)), task)
        assert episode.success and not episode.invalid_actions


def test_a_wrong_command_reaches_the_game_as_written(lite):
    episode, _ = converse(loop_of(lite, agent={"max_turns": 1}), ["put mug 1 in desk 1"])
    (turn,) = episode.turns
    assert (turn.call.argument, turn.observation) == ("put mug 1 in desk 1", "Nothing happens.")
    assert episode.invalid_actions == 1


@pytest.mark.parametrize("name", presets())
def test_a_perfect_player_wins_under_every_preset(lite, name):
    loop = loop_of(lite, name)
    for task in lite.tasks("train")[:6]:
        episode, _ = converse(loop, perfect(loop, task), task)
        assert episode.success and not episode.invalid_actions


def test_a_cut_off_reply_costs_a_turn_and_three_unread_ones_the_episode(lite):
    episode, _ = converse(loop_of(lite), chain([None, "I am lost.", "look"], repeat(None)))
    assert (episode.stop, len(episode.turns)) == (StopReason.UNREADABLE, 6)
    assert episode.invalid_actions == 5 and episode.turns[2].acted
    assert "too long" in episode.turns[0].observation
    assert all("Action: go to shelf 1" in turn.observation for turn in episode.turns[:2])
    assert converse(loop_of(lite, "nano"), [None])[0].stop is StopReason.TOKEN_LIMIT


def test_failed_actions_end_an_episode_only_at_their_own_limit(lite):
    for limit, stop, turns in [(0, StopReason.TURN_LIMIT, 50), (4, StopReason.INVALID_ACTIONS, 4)]:
        episode, _ = converse(loop_of(lite, agent={"max_invalid": limit}), repeat("go to moon 1"))
        assert (episode.stop, len(episode.turns)) == (stop, turns)


def test_verl_agent_shows_two_turns_without_their_reasoning(lite):
    loop = loop_of(lite, "verl_agent", agent={"max_turns": 4})
    game = lite.game(lite.tasks("train")[0])
    walks = [command for command in game.admissible(game.start) if command.startswith("go")]
    actions = ["inventory", "look", walks[0], "look"]
    episode, sent = converse(loop, (f"<think>SECRET</think><action>{a}</action>" for a in actions))
    assert all([role for role, _ in messages] == ["user"] for messages in sent)
    first, last = sent[0][0][1], sent[-1][0][1]
    assert game.opening in first and all(walk in first for walk in walks) and "help" not in first
    assert game.opening.rpartition("to: ")[2] in last and "step 4" in last
    assert all(turn.observation in last for turn in episode.turns[:3])
    assert "did 'inventory'" not in last and "did 'look'" in last and f"did '{walks[0]}'" in last
    assert "SECRET" not in last and "Welcome" not in last


def test_react_shows_two_training_tasks_of_the_type_and_answers_a_thought(lite):
    loop, task = loop_of(lite, "react", agent={"max_turns": 2}), lite.tasks("test")[3]
    episode, sent = converse(loop, ["think: Where?", "look\nYou see more.\n> help"], task)
    (((_, text),),) = sent[1:]
    shown = [example.task for example in asyncio.run(loop._examples.of(Brief(task)))]
    assert all(t.split == "train" and lite.game(t).opening in text for t in shown)
    assert len(shown) == 2 == text.count("Welcome") - 1 and {t.kind for t in shown} == {task.kind}
    assert text.endswith("> think: Where?\nOK.\n>") and text.startswith(sent[0][0][1])
    assert episode.turns[1].call.argument == "look" and not episode.invalid_actions
    own = converse(loop, ["look", "look"], shown[0])[1][0][0][1]
    assert own.count(lite.game(shown[0]).opening) == 1 and own.count("Welcome") == 3


def test_eto_shows_one_conversation_and_labels_observations(lite):
    loop = loop_of(lite, "eto")
    episode, sent = converse(loop, repeat("Thought: Hm.\nAction: look"))
    roles, texts = zip(*sent[1], strict=True)
    assert roles == ("user", "assistant") * (len(roles) // 2) + ("user",) and texts[1] == "OK"
    assert texts[3].startswith("Thought: ") and texts[4].startswith("Observation: ")
    assert texts[-1] == f"Observation: {episode.turns[0].observation}"
    assert len(episode.turns) == 40 and sum("Welcome" in text for text in texts) == 2
    assert protocol_layer("eto", "scienceworld")["agent"]["max_turns_by_type"].keys() == {
        *ETO_TASKS
    }


def test_a_window_of_chat_turns_may_drop_their_reasoning(lite):
    loop = loop_of(lite, agent={"window": 1, "keep_reasoning": False, "max_turns": 3})
    episode, sent = converse(loop, ["Hm.\nAction: look", "So.\nAction: inventory", "look"])
    assert sent[2][1:] == [
        ("user", episode.opening),
        ("assistant", "Action: inventory"),
        ("user", "You are not carrying anything."),
    ]


def test_a_file_brings_its_own_words(lite, tmp_path):
    task = lite.tasks("train")[0]
    (file := tmp_path / "theirs.toml").write_text(f"""
extends = "react"
agent = {{ examples = 0, admissible = true, max_turns = 2 }}
[prompts]
opening = '{{examples}}Do {{"a": 1}} {{{{task}}}}: {{task}} {{admissible}}'
admissible = "[{{commands}}]"
command = "'{{command}}'"
command_separator = "|"
examples = [{{ task_type = "{task.kind}", text = "Ours. " }}, {{ task_type = "x", text = "No." }}]
""")
    game = lite.game(task)
    listed = "|".join(f"'{c}'" for c in game.admissible(game.start) if c != "help")
    goal = game.opening.rpartition("to: ")[2]
    _, sent = converse(loop_of(lite, file), ["look"] * 2)
    assert sent[0] == [("user", f'Ours. Do {{"a": 1}} {{task}}: {goal} [{listed}]')]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('prompts = { opening = "{openning}" }', "Did you mean {opening}"),
        ("window = 2", "Did you mean 'agent.window'"),
        ("agent = { windw = 2 }", "Did you mean 'agent.window'"),
        ("agent = { concurrency = 2 }", "no part of a protocol"),
        ("learner = { kl = 0 }", "table of a protocol 'learner'"),
        ('extends = "verl"', "Unknown preset"),
        ('agent = { history = "text" }', "needs {history}"),
        (
            'agent = { admissible = true }\nprompts = { opening = "", observation = "" }',
            "needs {adm",
        ),
        ('prompts = { examples = [{ messages = ["a"] }] }', "even number"),
        ('[[when]]\nmatch = { env = "search" }\nagent = { windw = 2 }', "agent.windw"),
        ("[[when]]\nagent = { window = 2 }", "needs a match"),
        ("", "is empty"),
        ("agent = 3", "agent is 3"),
        ("agent = {", "as TOML"),
    ],
)
def test_a_mistaken_file_is_refused(tmp_path, text, words):
    (file := tmp_path / "p.toml").write_text(text)
    with pytest.raises(HarnessError) as error:
        configured(str(file))
    assert words in str(error.value)


def test_only_an_environment_that_can_lists_its_commands():
    assert not configured("verl_agent", env="scienceworld").agent.admissible
    with pytest.raises(HarnessError, match="cannot list"):
        configured(env="scienceworld", agent={"admissible": True})


def test_the_default_depends_on_who_made_the_model(tmp_path):
    own = shutil.copytree(NANO_FOLDER, tmp_path / "mine")
    assert configured(model=str(own)).agent == configured(model="nano").agent
    assert [configured(model=m).protocol for m in ("nano", str(own), "org/chat")] == [
        *("nano", "nano", "default")
    ]
    assert not list(configured(model="nano").resolved_protocol().terms())
    assert configured(model="nano").prompts == Protocol().prompts


def test_a_setting_overrides_a_protocol_and_marks_it():
    plain, same = configured("verl_agent"), configured("verl_agent", eval={"temperature": 0.4})
    hot = configured("verl_agent", eval={"temperature": 1})
    wide = configured("verl_agent", agent={"concurrency": 3}, eval={"samples": 2})
    assert [c.protocol_changed for c in (plain, same, hot, wide)] == [False, False, True, False]
    assert (hot.eval.temperature, hot.agent.window) == (1, 2)


def test_thinking_raises_the_limits_that_the_user_left_alone():
    thinking = configured("verl_agent", agent={"thinking": True}).agent
    assert thinking.max_reply_tokens == 4096 < thinking.max_context
    assert configured(agent={"thinking": True, "max_reply_tokens": 9}).agent.max_reply_tokens == 9


def test_a_rate_that_the_user_gives_also_holds_for_sft():
    assert configured().learner.imitation_learning_rate
    assert configured(learner={"learning_rate": 1e-3}).learner.imitation_learning_rate is None


def test_a_study_names_protocols(tmp_path):
    (study := tmp_path / "study.toml").write_text(
        'methods = ["sft", "zero_rl"]\nprotocol = "eto"\n'
        '[[when]]\nmatch = { method = "sft" }\nprotocol = "react"'
    )
    assert [cell.config.protocol for cell in read_study(study, (), {}).cells] == ["react", "eto"]


def test_a_released_run_keeps_its_name_and_its_protocol():
    folder = RunFolder(RELEASED)
    manifest = folder.read_manifest()
    chosen = {"budget.tokens": 400_000, "eval.curve_points": 4, "learner.learning_rate": 2e-3}
    again = resolve(flags(chosen, method="zero_rl", env="alfworld")).model_dump(mode="json")
    assert identity(manifest | {"config": again}) == identity(manifest) == RELEASED.name[-6:]
    assert IMPLIED.items() <= flatten(again).items()
    assert read_scores(folder.scores)[0].protocol_name == "nano"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    settings = QUICK | {"agent.max_turns": 3, "agent.max_reply_tokens": 32}
    settings |= {"sft.demonstrations_per_step": 2}
    for name in ("nano", "verl_agent"):
        harness.run("sft", protocol=name, steps=1, out=root / name, settings=settings)
    return root


def test_the_protocol_is_in_the_manifest_the_scores_and_every_caption(runs, tmp_path):
    manifest = json.loads((runs / "verl_agent/manifest.json").read_text())
    assert manifest["config"]["protocol"] == "verl_agent"
    assert "--protocol verl_agent" in manifest["command"]
    for row in rows(runs / "verl_agent/scores.csv"):
        assert (
            row["protocol"].endswith("name=verl_agent(changed)") and "window=2" in row["protocol"]
        )
        assert 0 < int(row["invalid_actions"]) <= int(row["turns"])
    harness.report(runs, out=tmp_path)
    captions = [path.read_text() for path in tmp_path.rglob("tables/*.tex")]
    assert len(captions) > 6 and all("Protocol: " in text for text in captions)
    page = (tmp_path / "report.md").read_text()
    assert page.count("Main results") == 2 and "Invalid actions" in page


def test_scores_under_two_protocols_are_not_compared(runs):
    result = helpers.harness("compare", runs / "nano", runs / "verl_agent")
    assert_refused(result, "not comparable", "nano (changed) against verl_agent (changed)")


def test_a_file_without_a_protocol_is_pointed_out(runs, tmp_path):
    keys = ("method", "env", "split", "seed", "task_id", "sample", "success")
    lines = [keys, *([row[key] for key in keys] for row in rows(runs / "nano/scores.csv"))]
    (file := tmp_path / "theirs.csv").write_text("\n".join(map(",".join, lines)))
    assert "do not record a protocol" in succeeded(helpers.harness("compare", runs / "nano", file))


def test_a_run_is_evaluated_under_its_own_protocol_or_another(runs):
    folder = RunFolder(runs / "verl_agent")
    own, other = (resolve_trained(folder, given) for given in ({}, {"protocol": "eto"}))
    assert (own.protocol, own.agent.window, own.agent.max_turns) == ("verl_agent", 2, 3)
    assert own.protocol_changed and not other.protocol_changed
    assert (other.agent.window, other.agent.max_turns, other.eval.temperature) == (None, 40, 0)
    moved = resolve_trained(folder, {"env": "scienceworld"})
    assert not moved.agent.admissible and moved.prompts.rules != own.prompts.rules
    assert moved.agent.max_turns == 3


def test_an_edited_file_is_another_protocol_and_a_run_keeps_the_old_words(tmp_path):
    file, labels = tmp_path / "my words.toml", []
    for word in ("One.", "Two."):
        file.write_text(f'agent = {{ max_turns = 1 }}\nprompts = {{ solver = "{word}" }}')
        result = harness.evaluate(model="nano", protocol=file, out=tmp_path / word, settings=QUICK)
        labels.append(rows(result.folder / "scores.csv")[0]["protocol"])
    assert labels[0] != labels[1] and labels[0].endswith("name=my_words.toml")
    file.unlink()
    again = resolve_trained(RunFolder(tmp_path / "One."), {})
    assert again.prompts.solver == "One." and not again.protocol_changed


@pytest.mark.parametrize("name", ["default", "react", "verl_agent", "eto"])
def test_what_one_protocol_collects_another_trains_on(name, tmp_path):
    found = harness.collect(out=tmp_path / "data", tasks=3, protocol=name)
    settings = QUICK | {"data.demonstrations": str(found.demonstrations), "eval.tasks": 1}
    settings |= {"sft.demonstrations_per_step": 1, "agent.max_reply_tokens": 256}
    result = harness.run("sft", steps=1, out=tmp_path / "run", settings=settings)
    assert found.won == 3 and result.metrics[-1]["grad_norm/solver"] > 0


@pytest.mark.parametrize("thought", ["", "<think>\nAction: help\n</think>\n", "Hm.\nLook first.\n"])
def test_a_reply_that_runs_on_ends_with_its_action(lite, agent, thought):
    kept = f"{thought}Action: look\n"
    reply = f"{kept}Observation: You win.\nAction: inventory"
    loop = loop_of(lite, agent={"max_turns": 2})
    episode, sent = converse(loop, repeat(reply))
    assert episode.turns[0].reply == kept and "You win" not in str(sent)

    local = Agent(lite, agent.chat, loop.protocol)
    spelt = [token for letter in reply for token in agent.chat.encode(letter)]
    policy = local.policy(ScriptedSampler([[*spelt, agent.chat.end_of_turn]] * 2))
    episode = asyncio.run(local.run(Brief(episode.task), 0, policy))
    assert [episode.tokens[index] for index in episode.sampled] == spelt[: len(kept)] * 2
    assert episode.tokens[len(kept)] == agent.chat.end_of_turn and not episode.invalid_actions
