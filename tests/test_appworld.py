"""The engine, beside the official package run plainly."""

import asyncio
import json
import shutil
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from zipfile import ZipFile

import pytest

from harness import Brief, Call, HarnessError, StopReason
from harness.core import downloads
from harness.envs import conformance
from harness.envs.appworld import layout, official, runtime
from harness.envs.appworld.environment import AppWorldSettings
from harness.envs.appworld.lite.environment import AppWorldLite, LiteSettings
from harness.envs.appworld.lite.scenarios import scenarios
from harness.envs.appworld.official import OfficialAppWorld
from harness.envs.base import Script
from harness.evaluation.score_file import read_scores, score_row, write_scores
from harness.evaluation.statistics import rate
from harness.rollout.agent import Agent
from harness.rollout.protocol import AgentSettings, Protocol
from tests.conversations import converse, loop_of, perfect

STOCK = """
import json, sys
from appworld import AppWorld, evaluate_tasks
plays, texts = json.load(sys.stdin), {}
for task_id, actions in plays.items():
    with AppWorld(task_id, experiment_name="stock") as world:
        texts[task_id] = [world.execute(action) for action in actions]
AppWorld.close_all()
print(json.dumps([texts, evaluate_tasks(list(plays), "stock", save_reports=False)]))
"""
DONE = "apis.supervisor.complete_task()"


def login(*apps):
    lines = [
        "me = apis.supervisor.show_profile()",
        "keys = {p['account_name']: p['password'] "
        "for p in apis.supervisor.show_account_passwords()}",
    ]
    for app in apps:
        user = "me['phone_number']" if app == "phone" else "me['email']"
        lines += [
            f"{app} = apis.{app}.login(username={user}, password=keys['{app}'])['access_token']"
        ]
    return "\n".join(lines)


@pytest.fixture(scope="module")
def apps():
    with AppWorldLite() as env:
        yield env


@pytest.fixture(scope="module")
def coder(apps, agent):
    return Agent(apps, agent.chat, Protocol(AgentSettings(max_context=10**6)))


def play(env, task_id, actions, hidden=False):
    async def run():
        session = await env.open(env.task(task_id), hidden=hidden)
        try:
            return [await session.step(action) for action in actions]
        finally:
            await session.close()

    return asyncio.run(run())


def replay(coder, brief, actions):
    return asyncio.run(coder.replay(Script(brief, [Call("execute", code) for code in actions])))


def solution(env, task):
    return list(env._reference_actions(task))


def stock(env, folder, plays):
    """Observations, and the official evaluator's verdict on the files that the package wrote."""
    (folder / "data").symlink_to(env.root / "data")
    command = [runtime.ensure() / "bin/python", "-B", "-c", STOCK]
    done = subprocess.run(
        command,
        input=json.dumps(plays),
        env=runtime.variables(folder),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_it_conforms(apps):
    async def findings():
        return [finding async for finding in conformance.check(apps, 3)]

    assert [finding.ok for finding in asyncio.run(findings())] == [True] * 10


def test_the_generated_tasks(apps):
    splits = [apps.tasks(split) for split in apps.splits]
    assert [len(tasks) for tasks in splits] == [240, 45, 75]
    every = [task for tasks in splits for task in tasks]
    assert len({frozenset(task.scenario.split("-")) for task in every}) == len(every) / 3
    assert len({app for task in every for app in task.apps}) == 7
    taught = {step for scenario in scenarios()["train"] for step in scenario}
    assert all(set(task.scenario.split("-")) <= taught for task in every)
    assert apps.task("birthday_1").measures["api_calls"] == 2
    assert apps.task("like_1").measures == {
        "difficulty": 1,
        "predicates": 3,
        "api_calls": 6,
        "solution_lines": 6,
        "app_count": 1,
    }


@pytest.mark.parametrize("every", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_solutions_win_and_doing_nothing_does_not(apps, every):
    tasks = [task for split in apps.splits for task in apps.tasks(split)]
    for task in tasks if every else [t for t in tasks if "-" not in t.id and t.id.endswith("1")]:
        assert play(apps, task.id, solution(apps, task))[-1][1:] == (True, True, True, 100), task.id
        assert not play(apps, task.id, [DONE])[-1].success, task.id


def test_observations_equal_the_packages(apps, tmp_path):
    actions = [
        login("spotify", "venmo", "phone", "todoist", "file_system"),
        "print(spotify, venmo)",
        "print(apis.api_docs.show_app_descriptions())",
        "print(apis.api_docs.show_api_doc(app_name='venmo', api_name='create_transaction'))",
        "print(apis.spotify.search_songs(query='Amber', page_limit=2))",
        "print(apis.supervisor.show_active_task())",
        "print(datetime.datetime.now(), DateTime.now(), Date.today(), pendulum.now('Asia/Tokyo'))",
        "import time\nprint(time.time(), DateTime(2023, 1, 2).format('dddd MMMM'))",
        "print(datetime.datetime.strptime('2023-01-02', '%Y-%m-%d'), 'é'.encode('cp1252'))",
        "import yaml, csv, fractions, difflib, uuid\nprint(yaml.dump({'a': 1}), Counter('aab'))",
        "print({'b', 'a', 'c'}, 1, sep='|')\nprint((1, 2))\n5",
        "print(apis.phone.get_current_date_and_time())",
        "print(apis.todoist.create_project(name='Ü', access_token=todoist))",
        "print(apis.file_system.create_file(file_path='~/a b/ü.txt', access_token=file_system))",
        "print(requester.get('/spotify/songs/1'), requester.get('/spotify/songs/1/'))",
        "print(apis.spotify.like_song(song_id=999, access_token=spotify, raise_on_failure=False))",
        "apis.spotify.like_song(song_id=1)",
        "apis.spotify.like_song(song_id=1, access_token=venmo)",
        "apis.spotify.like_song(song_id='', access_token=spotify)",
        "apis.spotify.like_song(1)",
        "apis.spotify.show_song()",
        "apis.spotify.show_song(song_id=10**30)",
        "apis.spotify.sing()",
        "apis.radio.play()",
        "apis.spotify.login(username='x', password='y')",
        "apis.venmo.create_transaction(receiver_email='x', amount=-1, access_token=venmo)",
        "apis.phone.create_alarm(time=datetime.time(5), access_token=phone)",
        "apis.spotify.logout(access_token=spotify)\napis.spotify.show_account(access_token=spotify)",
        "def f(x):\n    return 1 / x\nprint('lost')\nf(0)",
        "try:\n    {}['k']\nexcept KeyError as error:\n    raise ValueError('v') from error",
        *["unknown", "def f(:", "  print(1)\n  print(2)", "", "return 1", "input()", "exit()"],
        *["import socket", "open('x')", "import os\nos.system('true')", "time.sleep(1)"],
        "for _ in range(1001):\n    apis.phone.get_current_date_and_time()",
        "print(apis.supervisor.complete_task(answer=5))",
    ]
    theirs, _ = stock(apps, tmp_path, {"like_1": actions})
    ours = [seen.text for seen in play(apps, "like_1", actions)]
    assert dict(zip(actions, ours, strict=True)) == dict(
        zip(actions, theirs["like_1"], strict=True)
    )
    assert 15 < sum(text.startswith("Execution failed") for text in ours) < 30


def test_tgc_and_sgc_equal_the_official_evaluators(coder, apps, tmp_path):
    tasks = apps.tasks("dev")[:15]
    plays = {task.id: solution(apps, task) for task in tasks}
    stray = login("spotify") + "\napis.spotify.download_song(song_id=1, access_token=spotify)"
    spoil = {
        1: lambda actions: [DONE],
        3: lambda actions: actions[:-1],  # all but the declaration, so it ends at a limit
        4: lambda actions: [*actions[:-1], stray, actions[-1]],
        9: lambda actions: [*actions[:-1], "apis.supervisor.complete_task(answer='wrong')"],
        10: lambda actions: [*actions[:-2], actions[-1], DONE],
    }
    for index, change in spoil.items():
        plays[tasks[index].id] = change(plays[tasks[index].id])
    episodes = [replay(coder, Brief(task), plays[task.id]) for task in tasks]
    played = {e.task.id: plays[e.task.id][: len(e.turns)] for e in episodes}
    _, theirs = stock(apps, tmp_path, played)

    for episode in episodes:
        verdict = theirs["individual"][episode.task.id]
        assert episode.success == verdict["success"]
        assert episode.score == round(100 * len(verdict["passes"]) / verdict["num_tests"], 1)
        assert episode.task.measures["predicates"] == verdict["num_tests"]
    labels = {"method": "script", "env": "appworld_lite", "split": "dev", "seed": 0}
    write_scores(tmp_path / "scores.csv", [labels | score_row(e, 0) for e in episodes])
    (scores,) = read_scores(tmp_path / "scores.csv")
    ours = [round(rate(kind).mean, 1) for kind in (scores, scores.whole_scenarios())]
    assert ours == list(theirs["aggregate"].values()) == [66.7, 40.0]


def test_a_hidden_scene_keeps_its_task_even_from_the_api(apps):
    actions = ["print(apis.supervisor.show_active_task())", *solution(apps, apps.task("like_1"))]
    shown, hidden = (play(apps, "like_1", actions, hidden) for hidden in (False, True))
    assert "Like the song" in shown[0].text and "Like the song" not in hidden[0].text
    assert shown[-1].success and hidden[-1].done and not hidden[-1].success


def test_a_logout_or_a_patched_module_stays_in_its_episode(apps):
    probe = [login("spotify"), "print(math.pi, apis.spotify.show_account(access_token=spotify))"]
    before = play(apps, "like_1", probe)
    play(apps, "like_1", [*probe, "math.pi = 3\napis.spotify.logout(access_token=spotify)"])
    assert play(apps, "like_1", probe) == before and before[1].text.startswith("3.14")


def test_an_episode_outlives_its_worker(apps):
    async def run():
        task = apps.task("pay_1")
        session, faults = await apps.open(task), apps.pool.faults
        *first, last = solution(apps, task)
        for action in first:
            await session.step(action)
        apps.pool.workers[-1].process.kill()
        assert (await session.step(last)).success and apps.pool.faults == faults + 1
        await session.close()

    asyncio.run(run())


def test_remembered_episodes_equal_played_ones(apps):
    remembering = AppWorldLite(LiteSettings(remember=True))
    remembering.pool = apps.pool
    actions = solution(apps, apps.task("text_1"))
    expected = play(apps, "text_1", actions)
    assert play(remembering, "text_1", actions[:3]) == expected[:3]
    assert play(remembering, "text_1", actions) == expected
    opened = apps.pool.workers[-1].opened
    assert play(remembering, "text_1", actions) == expected
    assert apps.pool.workers[-1].opened == opened


def test_several_workers_play_the_same_episodes(coder, apps):
    task = apps.task("pay_1")
    calls = [Call("execute", code) for code in solution(apps, task)]

    async def group(coder):
        return await asyncio.gather(*(coder.replay(Script(Brief(task), calls)) for _ in range(4)))

    with AppWorldLite(LiteSettings(workers=2)) as env:
        episodes = asyncio.run(group(Agent(env, coder.chat, coder.protocol)))
        assert len(env.pool.workers) == 2
    assert episodes == asyncio.run(group(coder)) and episodes[0].success


def test_a_prompt_file_is_filled_in_for_each_task(apps, agent, tmp_path):
    def system(template, **brief):
        (tmp_path / "prompt.txt").write_text(template)
        env = AppWorldLite(LiteSettings(prompt_file=tmp_path / "prompt.txt"))
        env.pool = apps.pool
        assert env.prompts.solver == template  # which a run hashes
        coder = Agent(env, agent.chat, Protocol())
        return replay(coder, Brief(apps.task("birthday_1"), **brief), []).system

    template = "{{ instruction }} {{ supervisor.email[-11:] }} {{ 'venmo' in app_descriptions }}"
    assert system(template).startswith("What is my birthday? example.com True")
    assert system(template, hidden=True, goal="{{ Rest }}.").startswith("{{ Rest }}. example.com")
    with pytest.raises(HarnessError, match="'weather' is undefined"):
        system("{{ weather }}")
    with pytest.raises(HarnessError, match="Cannot read the prompt file"):
        AppWorldLite(LiteSettings(prompt_file=tmp_path / "absent"))


@pytest.fixture
def like_the_official(apps, tmp_path):
    """A few generated tasks, with the official splits' names and what its test tasks lack."""
    data = tmp_path / "source/data"
    shutil.copytree(apps.root / "data", data, ignore=shutil.ignore_patterns("tasks", "datasets"))
    (data / "datasets").mkdir()
    for split, task_id in zip(
        OfficialAppWorld.all_splits(), ["like_1", "pay_1", "text_1", "pin_1"], strict=True
    ):
        shutil.copytree(apps.root / "data/tasks" / task_id, data / "tasks" / task_id)
        (data / f"datasets/{split}.txt").write_text(f"{task_id}:tag\n")
    truth = layout.truth(data.parent, "text_1")
    for name in ("solution.py", "compiled_solution.py", "required_apps.json"):
        (truth / name).unlink()
    metadata = json.loads((truth / "metadata.json").read_text()) | {"mode": "minimal"}
    del metadata["num_api_calls"]
    (truth / "metadata.json").write_text(json.dumps(metadata))
    code = layout.truth(data.parent, "like_1") / "compiled_solution.py"
    code.write_text(
        code.read_text().replace(" me = ", " me = apis.spotify.show_song(song_id=0) and ")
    )
    return data.parent


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The download comes from this folder."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(official, "BUNDLE_URL", f"http://127.0.0.1:{server.server_port}/bundle")
        monkeypatch.setenv("APPWORLD_ROOT", str(tmp_path / "root"))
        monkeypatch.setattr(downloads, "WAITS", [])
        yield tmp_path
        server.shutdown()


def test_the_official_path_from_download_to_score(apps, like_the_official, served):
    archive = shutil.make_archive(served / "plain", "zip", like_the_official)
    with ZipFile(archive, "a") as members:
        for name in ("../escaped", "data/../../../escaped", served / "escaped"):
            members.writestr(str(name), "")
    encrypt = (
        "import sys; from appworld.common import constants as c, utils as u; "
        "plain = open(sys.argv[1], 'rb').read(); "
        "open(sys.argv[2], 'wb').write(u.encrypt_bytes(plain, c.PASSWORD, c.SALT))"
    )
    command = [runtime.ensure() / "bin/python", "-c", encrypt, archive, served / "bundle"]
    subprocess.run(command, env=runtime.variables(served), check=True)
    with OfficialAppWorld() as env:
        (task,) = env.tasks(env.splits.test)
        files = set(env.root.rglob("*"))
        assert (task.id, task.split, task.apps) == ("text_1", "test_normal", ())
        assert "api_calls" not in task.measures and task.measures["predicates"] == 3
        assert play(env, task.id, solution(apps, apps.task(task.id)))[-1].success

        # This solution passes only as the package verifies them: with errors returned.
        actions = env.reference_actions(env.task("like_1"))
        assert "raise_on_failure=False" in actions[0] and play(env, "like_1", actions)[-1].success
        assert set(env.root.rglob("*")) == files
        assert [path.name for path in env.root.iterdir()] == ["data"]
        assert not (served / "escaped").exists()


def test_bad_data_gets_one_clear_error(served, monkeypatch):
    with pytest.raises(HarnessError, match=r"Could not download.*APPWORLD_ROOT"):
        OfficialAppWorld().tasks("train")
    (served / "bundle").write_text("Not a bundle.")
    with pytest.raises(HarnessError, match="Could not unpack"):
        OfficialAppWorld().tasks("train")
    assert [path.name for path in (served / "root").iterdir()] == [".data.lock"]
    (served / "root/data").mkdir()
    with pytest.raises(HarnessError, match=r"incomplete.*train\.txt"):
        OfficialAppWorld().tasks("train")
    monkeypatch.setenv("APPWORLD_ROOT", str(served / "memory"))
    with pytest.raises(HarnessError, match="'memory'"):
        OfficialAppWorld(AppWorldSettings()).tasks("train")


def test_a_limit_ends_an_episode_with_a_grade(coder, apps):
    task = apps.task("like_1")
    episode = replay(coder, Brief(task, max_turns=5), solution(apps, task))
    assert (episode.stop, episode.score) == (StopReason.TURN_LIMIT, 66.7)


@pytest.mark.parametrize("name", ["default", "appworld_react", "verl_agent"])
def test_a_perfect_player_wins_under_each_protocol(apps, name):
    loop, task = loop_of(apps, name, "appworld_lite"), apps.tasks("train")[0]
    episode, sent = converse(loop, perfect(loop, task), task)
    assert episode.success and not episode.invalid_actions
    shows_example = sum(role == "assistant" for role, _ in sent[0]) > 0
    assert shows_example == sent[-1][-1][1].startswith("Output:") == (name == "appworld_react")
