import asyncio
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from zipfile import ZipFile

import pytest

from harness import HarnessError
from harness.core import downloads
from harness.core.seeds import digest
from harness.envs.alfworld.goals import TASK_TYPES, Goal, floor_plan
from harness.envs.alfworld.official import SPLITS, OfficialAlfWorld, OfficialSettings, pinned_tasks
from harness.envs.alfworld.player import Player

UNSEEN_ROOMS = {10, 219, 308, 424}


def rooms(tasks):
    return {floor_plan(task.id) for task in tasks}


def test_the_pinned_lists_are_the_official_games(unpacked):
    root = unpacked("games") / "json_2.1.1"
    assert [len(pinned_tasks(split)) for split in SPLITS] == [3553, 140, 134]
    on_disk = {path.parent.relative_to(root).as_posix() for path in root.rglob("game.tw-pddl")}
    assert on_disk == {task.id for split in SPLITS for task in pinned_tasks(split)}
    assert rooms(pinned_tasks("valid_unseen")) == UNSEEN_ROOMS


def test_lite_trains_and_validates_only_in_official_training_rooms(lite):
    train, validation, test = (rooms(lite.tasks(split)) for split in lite.splits)
    assert not (train & validation or train & test or validation & test)
    assert train | validation <= rooms(pinned_tasks("train"))
    assert not (train | validation) & UNSEEN_ROOMS


def test_lite_has_every_type_and_no_game_starts_won(lite):
    for split in lite.splits:
        tasks = lite.tasks(split)[:120]
        assert {task.kind for task in tasks} == set(TASK_TYPES)
        assert not any(game.won(game.start) for game in map(lite.game, tasks))
        assert [lite.task(task.id) for task in tasks] == list(tasks)


def test_lite_games_never_change(lite):
    """Stored scores name these games by id alone."""
    problems = [[t.id, lite.source(t)["pddl_problem"]] for t in lite.tasks("test")]
    assert digest(problems)[:16] == "c6a5b28c1b3eaf7f"


def test_the_corpus_is_the_one_that_nano_was_made_from(lite):
    rng, tasks = Random(0), lite.tasks("train")[:200]
    scripts = [lite.script(task, rng, n / 200) for n, task in enumerate(tasks)]
    assert (
        digest([[s.brief.system, s.brief.plan, s.calls] for s in scripts])[:16]
        == "f9f8ead511b27b45"
    )


async def wins(env, task, actions):
    session = await env.open(task)
    return [(await session.step(action)).success for action in actions]


@pytest.mark.parametrize("name", ["lite", "official"])
def test_reference_actions_search_and_win(request, name):
    env = request.getfixturevalue(name)
    visits = []
    for task in env.tasks("train")[::11]:
        actions = env.reference_actions(task)
        assert len(actions) <= env.max_turns
        assert asyncio.run(wins(env, task, actions)) == [False] * (len(actions) - 1) + [True]
        verbs = [action.split()[0] for action in actions]
        visits.append(verbs[: verbs.index("take")].count("go"))
    assert max(visits) > 3


@pytest.mark.parametrize("name", ["lite", "official"])
def test_evaluation_tasks_have_the_length_of_a_winning_solution(request, name):
    env = request.getfixturevalue(name)
    for task in env.tasks(env.splits.test):
        player = Player(env.game(task), Counter(), Random(0))
        actions = player.demonstrate(Goal.of_task(task.id))
        assert player.game.won(player.facts)
        assert env.measured(task).measures == {"reference_length": len(actions)}


def test_evaluation_tasks_have_no_reference_actions(lite):
    for split in ("validation", "test"):
        with pytest.raises(HarnessError, match="Only training tasks"):
            lite.reference_actions(lite.tasks(split)[0])


def test_a_hidden_task_is_neither_shown_nor_won(lite):
    async def play(task):
        session = await lite.open(task, hidden=True)
        assert "task" not in session.opening
        return [(await session.step(action)).done for action in lite.reference_actions(task)]

    assert not any(asyncio.run(play(lite.tasks("train")[0])))


@pytest.mark.parametrize(
    ("archive", "usage", "other"),
    [("games", "move (object) to", "in/on"), ("games_put_syntax", "put (object) in/on", "move")],
)
def test_the_prompt_follows_the_games_syntax(unpacked, monkeypatch, archive, usage, other):
    monkeypatch.setenv("ALFWORLD_DATA", str(unpacked(archive)))
    env = OfficialAlfWorld()
    manual = asyncio.run(env.open(env.tasks("valid_seen")[0])).manual
    assert usage in manual and other not in manual


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Serves a zip of the given members on loopback; gives an environment that would fetch it."""
    (tmp_path / "site").mkdir()
    monkeypatch.setattr(downloads, "WAITS", [])
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path / "data"))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def publish(members, name="games.zip"):
            with ZipFile(tmp_path / "site" / "games.zip", "w") as archive:
                for member, content in members.items():
                    archive.writestr(member, content)
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            return OfficialAlfWorld(OfficialSettings(url=url))

        yield publish
        server.shutdown()


def every_game():
    return {f"json_2.1.1/{t.id}/game.tw-pddl": "{}" for s in SPLITS for t in pinned_tasks(s)}


def test_downloads_once_and_keeps_only_pinned_games(release, tmp_path):
    extras = {"json_2.1.1/train/unsolvable/trial/game.tw-pddl": "{}", "../../escaped": ""}
    assert len(release(every_game() | extras).tasks("valid_unseen")) == 134
    assert len(list(tmp_path.rglob("game.tw-pddl"))) == 3827
    assert not list(tmp_path.rglob("escaped"))
    assert len(release({}, name="gone.zip").tasks("train")) == 3553

    lost = pinned_tasks("valid_seen")[5]
    (tmp_path / "data" / "json_2.1.1" / lost.id / "game.tw-pddl").unlink()
    with pytest.raises(HarnessError, match=f"lacks 1 of the 140 .* {lost.id}"):
        release({}).tasks("valid_seen")


@pytest.mark.parametrize(("name", "cause"), [("games.zip", "lacks"), ("gone.zip", "404")])
def test_a_bad_download_leaves_no_games(release, tmp_path, name, cause):
    with pytest.raises(HarnessError, match=cause):
        release(dict(list(every_game().items())[:10]), name).tasks("train")
    assert not list(tmp_path.rglob("game.tw-pddl"))
