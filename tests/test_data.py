import asyncio
import json

import pytest

import harness
from harness import HarnessError
from harness.core.run_folder import RunFolder
from harness.experiment.config import DataSettings
from harness.experiment.data import TrainingData
from harness.models.locate import weights_hash
from harness.rollout.agent import Agent
from tests import helpers
from tests.helpers import assert_refused, succeeded, tokens_of


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def load(agent, needs=("demonstrations",), **files):
    """Every task's reference actions, and every demonstration's tokens."""
    data = TrainingData(agent)
    asyncio.run(data.load(DataSettings(**files), needs))
    episodes = [asyncio.run(data.demonstration(number)) for number in data.demonstrations]
    return {task: data.reference_actions(task) for task in data.with_actions}, tokens_of(episodes)


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    out = tmp_path_factory.mktemp("collected")
    assert "for 6 of 6" in succeeded(helpers.harness("collect", "--tasks", 6, "--out", out))
    return RunFolder(out)


def test_both_files_give_the_demonstrators_actions_and_transcripts(collected, agent, lite):
    actions, transcripts = load(agent, actions=collected.actions)
    assert load(agent, demonstrations=collected.demonstrations) == (actions, transcripts)
    assert len(actions) == 6
    assert all(plan == lite.reference_actions(task) for task, plan in actions.items())
    for record, (prompt, tokens) in zip(read(collected.demonstrations), transcripts, strict=True):
        rendered = agent.chat.tokenizer.apply_chat_template(record["messages"], tokenize=False)
        assert rendered.strip() == agent.chat.decode((*prompt, *tokens))


def as_tool_calls(record):
    messages = []
    for message in record["messages"]:
        if message["role"] == "assistant":
            function = {"name": "act", "arguments": json.dumps({"command": message["content"]})}
            message = {"role": "Assistant", "content": None, "tool_calls": [{"function": function}]}
        elif len(messages) > 1:
            text = f"Observation: {message['content']}"
            message = {"role": "tool", "content": [{"type": "text", "text": text}]}
        messages.append(message)
    closing = {"role": "assistant", "content": "Done.\nAnything else?"}
    return {"Task_ID": record["task_id"], "Messages": [*messages, closing], "source": "elsewhere"}


@pytest.mark.parametrize(
    "save",
    [
        lambda records: "\ufeff" + "\r\n\r\n".join(map(json.dumps, records)),
        lambda records: "My demonstrations, v2\n" + "\n".join(map(json.dumps, records)),
        lambda records: json.dumps(records, indent=2),
        lambda records: "\n".join(json.dumps(as_tool_calls(record)) for record in records),
    ],
)
def test_files_as_people_save_them(collected, agent, tmp_path, save):
    path = tmp_path / "saved.jsonl"
    path.write_text(save(read(collected.demonstrations)), encoding="utf-8", newline="")
    assert load(agent, demonstrations=path) == load(agent, actions=collected.actions)


def with_message(record, number, content):
    record["messages"][number]["content"] = content
    return record


@pytest.mark.parametrize(
    ("kind", "spoil", "message"),
    [
        ("actions", lambda r: json.dumps(r)[:-9], "not JSON"),
        ("actions", lambda r: "7", "not a JSON object"),
        ("actions", lambda r: {"actions": r["actions"]}, "task_id: field required"),
        ("actions", lambda r: r | {"actions": "look"}, "actions: input should be a valid list"),
        ("actions", lambda r: r | {"actions": []}, "it needs a list"),
        ("actions", lambda r: {"taskid": r["task_id"]}, "mean 'task_id' by 'taskid'"),
        ("actions", lambda r: {"task_id": "t", "action": ["look"]}, "mean 'actions' by 'action'"),
        ("actions", lambda r: r | {"actions": ["x" * 2**24]}, "limit of 16 MiB"),
        ("actions", lambda r: r | {"actions": ["\ud800"]}, "not JSON"),
        ("actions", lambda r: r | {"task_id": r["task_id"][1:]}, "not a training task"),
        ("actions", lambda r: r | {"actions": r["actions"][:-1]}, "actions do not win"),
        ("actions", lambda r: r | {"actions": ["look", "fly"]}, "action 2, 'fly', is answered"),
        ("actions", lambda r: r | {"actions": ["look"] * 50 + r["actions"]}, "agent.max_turns"),
        ("demonstrations", lambda r: with_message(r, 4, "hm\nso"), "reply 2 holds no one readable"),
        ("demonstrations", lambda r: r | {"messages": [{"role": "gpt"}]}, "messages.0.role"),
        ("demonstrations", lambda r: with_message(r, 3, "A dragon!"), "reply 1 is answered with"),
        (
            "demonstrations",
            lambda r: with_message(r, 2, "Hm. " * 99 + "\nAction: " + r["messages"][2]["content"]),
            r"turn 1 goes past agent.max_reply_tokens \(48\)",
        ),
    ],
)
def test_a_bad_line_is_named_by_number(collected, agent, tmp_path, kind, spoil, message):
    records = read(getattr(collected, kind))
    records[2] = spoil(records[2])
    lines = [record if isinstance(record, str) else json.dumps(record) for record in records]
    (tmp_path / "bad.jsonl").write_text("\n\n".join(lines))
    with pytest.raises(HarnessError, match=f"bad.jsonl, line 5: .*{message}"):
        load(agent, **{kind: tmp_path / "bad.jsonl"})


def test_a_slip_on_the_way_to_a_win_is_kept_and_pointed_out(collected, agent, tmp_path, capsys):
    first, second = read(collected.actions)[:2]
    second["actions"].insert(0, "fly")
    (tmp_path / "slip.jsonl").write_text(f"{json.dumps(first)}\n{json.dumps(second)}")
    plans, _ = load(agent, actions=tmp_path / "slip.jsonl")
    assert list(map(list, plans.values())) == [first["actions"], second["actions"]]
    assert "slip.jsonl, line 2" in capsys.readouterr().err


def test_a_repeated_line_is_kept_and_pointed_out(collected, agent, tmp_path, capsys):
    lines = collected.actions.read_text().splitlines(keepends=True)
    (tmp_path / "twice.jsonl").write_text("".join([*lines, lines[1]]))
    assert len(load(agent, actions=tmp_path / "twice.jsonl")[1]) == 7
    assert f"line 7, is the same as {tmp_path}/twice.jsonl, line 2" in capsys.readouterr().err


def test_a_small_context_refuses_demonstrations_but_not_plans(collected, agent):
    cramped = Agent(agent.env, agent.chat, agent.protocol.with_agent(max_context=200))
    assert len(load(cramped, ["actions"], actions=collected.actions)[0]) == 6
    with pytest.raises(HarnessError, match=r"line \d: turn \d+ goes past agent.max_context"):
        load(cramped, demonstrations=collected.demonstrations)


def test_an_empty_or_huge_file_is_refused(collected, agent, tmp_path, monkeypatch):
    (tmp_path / "empty").write_text("\n")
    with pytest.raises(HarnessError, match="holds no JSON objects"):
        load(agent, actions=tmp_path / "empty")
    monkeypatch.setattr("harness.core.rows.MAX_JSON_BYTES", 100)
    with pytest.raises(HarnessError, match="over the limit"):
        load(agent, actions=collected.actions)


def test_an_evaluation_task_is_refused_before_anything_is_written(lite, tmp_path):
    line = {"task_id": lite.tasks("test")[0].id, "actions": ["look"]}
    (tmp_path / "leak.jsonl").write_text(json.dumps(line))
    result = helpers.harness("run", "--method=sft", "--set=data.actions=leak.jsonl", cwd=tmp_path)
    assert_refused(result, "leak.jsonl, line 1", "not a training task")
    assert not list(tmp_path.glob("runs/*"))


def test_a_models_wins_are_collected_and_are_what_methods_train_on(lite, tmp_path):
    collection = harness.collect(out=tmp_path / "data", model="nano", tasks=12, attempts=2)
    plans = {record["task_id"]: record["actions"] for record in read(collection.actions)}
    assert 0 < collection.won == len(plans) == len(read(collection.demonstrations)) < 12
    assert any(tuple(plan) != lite.reference_actions(lite.task(t)) for t, plan in plans.items())

    settings = {
        "data": {"actions": collection.actions, "demonstrations": collection.demonstrations},
        "data.only_listed_tasks": True,
        "sft.demonstrations_per_step": collection.won,
        "actguide": {"tasks_per_step": 3, "group_size": 2, "fixed_ratio": 1},
    }
    options = {"steps": 2, "eval_tasks": 1, "out": tmp_path / "run", "settings": settings}
    result = harness.run("sft+actguide:always_on:fixed_ratio", **options)
    folder, chat = RunFolder(result.folder), helpers.one_step("sft", {}).runtime.agent.chat
    replies = [
        message["content"]
        for record in read(collection.demonstrations)
        for message in record["messages"][2::2]
    ]
    spent = result.metrics[-1]["cost/demonstration_tokens"]
    assert spent == sum(len(chat.encode(reply)) + 1 for reply in replies)
    guided = [e for e in folder.read_records("train", "000002") if "A plan" in e["opening"]]
    assert len(guided) == 6
    assert all(e["opening"].endswith("; ".join(plans[e["task_id"]])) for e in guided)

    trained = weights_hash(folder.adapter)
    collection.actions.write_text(collection.actions.read_text().partition("\n")[0])
    with pytest.raises(HarnessError, match=r"hashes\.actions"):
        harness.run("sft+actguide:always_on:fixed_ratio", **options)
    assert weights_hash(folder.adapter) == trained
    assert harness.collect(result.folder, out=tmp_path / "again", tasks=6).won > 0


def test_a_model_named_in_the_settings_is_the_one_collected_from(tmp_path):
    by_flag = harness.collect(out=tmp_path / "flag", model="nano", tasks=4)
    by_setting = harness.collect(out=tmp_path / "set", settings={"model": "nano"}, tasks=4)
    assert by_setting.demonstrations.read_text() == by_flag.demonstrations.read_text()
