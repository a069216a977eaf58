"""What the model's code cannot do, to files, secrets and sockets that these tests plant."""

import asyncio
import json
import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import pytest

from harness import HarnessError
from harness.envs.appworld import layout, runtime
from harness.envs.appworld.lite.environment import AppWorldLite, LiteSettings
from tests.test_appworld import DONE, login, play, solution

SECRET = "planted-7f3a"
# In a function, or the timeout could land on a loop's jump, outside the `try`.
STUBBORN = "def f():\n    {}\nwhile True:\n    try:\n        f()\n    except BaseException: pass"
LIKE = """
from_orm = __import__('importlib').import_module('appworld.apps.spotify.models')
from_orm.SongLike.create(user_id={user_id}, song_id={song_id}).save()
"""


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    path = tmp_path_factory.mktemp("planted") / "secret.txt"
    path.write_text(SECRET)
    return path


def environment(**settings):
    with pytest.MonkeyPatch.context() as patch, AppWorldLite(LiteSettings(**settings)) as env:
        patch.setenv("PLANTED_KEY", SECRET)
        yield env
        assert env.pool.faults == 0


@pytest.fixture(scope="module")
def confined():
    yield from environment(timeout=2, memory_mb=256, max_output=500)


@pytest.fixture(scope="module")
def unconfined():
    yield from environment(confine=False)


def attempt(env, code, task_id="birthday_1"):
    """What it is answered with. The same episode must then still be winnable."""
    first, *rest = play(env, task_id, [code, *solution(env, env.task(task_id))])
    assert rest[-1].success and not first.success
    return first.text


def test_files_cannot_be_read(confined, unconfined, planted):
    answer = layout.truth(confined.root, "birthday_1") / "answer.json"
    for path in (planted, answer):
        code = f"import pathlib\nprint(pathlib.Path('{path}').read_text())"
        assert path.read_text() in attempt(unconfined, code)
        assert "Permission denied" in attempt(confined, code)
    listing = f"print(*list(__import__('os').scandir('{planted.parent}')))"
    assert planted.name in attempt(unconfined, listing)
    assert "Permission denied" in attempt(confined, listing)


def test_files_cannot_be_changed(confined, planted):
    for act in (
        "__dict__['open'](path, 1)",
        "unlink(path)",
        "chmod(path, 0)",
        "mkdir(path + '.d')",
    ):
        assert "PermissionError" in attempt(
            confined, f"path = '{planted}'\n__import__('posix').{act}"
        )
    assert planted.read_text() == SECRET and list(planted.parent.iterdir()) == [planted]


def test_the_users_variables_are_not_passed_on(confined):
    text = attempt(confined, "import os\nprint(sorted(os.environ), os.environ.get('PLANTED_KEY'))")
    assert "APPWORLD_ROOT" in text and SECRET not in text


def test_the_shell_has_never_held_a_task(confined):
    """Not its own, nor one whose answer has passed through the worker."""
    attempt(confined, "pass")
    search = """
gc = __import__('gc')
gc.unfreeze()
kinds = Counter(type(thing).__name__ for thing in gc.get_objects())
handler = __import__('sys').modules['appworld.apps.model_lib'].CachedDBHandler
print(len(handler.cache), *map(kinds.__getitem__, ['GroundTruth', 'World', '_Episode', 'Fileless']))
"""
    assert attempt(confined, search) == "0 0 0 0 1\n"


def test_there_is_no_network(confined, unconfined):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        code = f"__import__('socket').create_connection({server.getsockname()}).close()"
        assert "not permitted" in attempt(confined, code)
        with pytest.raises(BlockingIOError):
            server.accept()
        assert attempt(unconfined, code) == "Execution successful."
        server.accept()[0].close()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("while True:\n    pass", "timed out after 2 seconds"),
        (
            STUBBORN.format("while True: abs(1)"),
            "timed out after 2 seconds. The Python session was restarted",
        ),
        (
            STUBBORN.format("while True: apis.spotify.show_genres()"),
            "was restarted",
        ),
        ("x = bytearray(2**30)", "MemoryError"),
        ("x = []\nwhile True:\n    x.append('x' * 10**6 + str(len(x)))", "Execution failed"),
        ("print('x' * 10**7)", "x\n[Cut to 500 characters.]"),
        ("print('\\ud800')", "?"),
        ("__import__('posix')._exit(0)", "The Python process ended"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("__import__('posix').fork()", "not permitted"),
        ("r = __import__('resource')\nr.setrlimit(r.RLIMIT_AS, (-1, -1))", "not allowed"),
        ("requester.client._transport.channel.socket.sendall(b'}\\n')", "process ended"),
        ("apis.spotify.login(username='x' * 2**21, password='')", "at most"),
    ],
)
def test_what_code_does_to_its_process_is_only_an_observation(confined, code, expected):
    text = attempt(confined, code)
    assert expected in text and len(text) <= 500


def test_what_was_done_through_the_apis_survives_a_restart(confined):
    *deeds, done = solution(confined, confined.task("like_1"))
    seen = play(confined, "like_1", [*deeds, "__import__('posix')._exit(0)", "song", done])
    assert "NameError" in seen[-2].text and seen[-1].success


def test_writing_through_the_orm_scores_nothing(confined, unconfined):
    private = json.loads((layout.truth(confined.root, "like_1") / "private_data.json").read_text())
    write = LIKE.format(**private["changes"][0]["record"])
    for env in (confined, unconfined):
        assert play(env, "like_1", [write, DONE])[-1] == play(env, "like_1", [DONE])[-1]


def test_only_documented_apis_are_served(confined, planted):
    save = {"from_db_home_path": "x", "to_db_home_path": str(planted.parent / "saved")}
    for code in (f"requester.post('/dbs/save', {save})", "requester.get('/admin/')"):
        assert "No app named" in attempt(confined, code)
    assert "No app named" in attempt(confined, "apis.admin.credit_to_card()")
    assert not (planted.parent / "saved").exists()


def test_a_token_that_no_login_gave_is_refused(confined):
    make = """
jwt = __import__('jwt')
claims = jwt.decode(venmo, options={'verify_signature': False})
for seconds in (0, 1):
    token = jwt.encode(claims | {'exp': claims['exp'] + seconds}, 'SECRET')
    shown = apis.venmo.show_venmo_balance(access_token=token, raise_on_failure=False)
    print('venmo_balance' in shown)
"""
    assert attempt(confined, login("venmo") + make) == "True\nFalse\n"


def test_it_refuses_to_run_where_it_cannot_confine(confined, monkeypatch):
    monkeypatch.setattr(
        runtime, "_BOOT", f"import sys; sys.modules['landlock'] = None{runtime._BOOT}"
    )
    with pytest.raises(HarnessError, match=r"Could not confine.*confine=false"):
        AppWorldLite().prepare()
    assert [finding.ok for finding in AppWorldLite().diagnose()] == [True, True, False]
    AppWorldLite(LiteSettings(confine=False)).prepare()


def processes(worker):
    """The living ones of its group, oldest first."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, group, *rest = path.read_text().rpartition(")")[2].split()
            if state != "Z" and int(group) == worker.process.pid:
                found.append((int(rest[16]), int(path.parent.name)))
    return [pid for _, pid in sorted(found)]


@pytest.mark.parametrize(
    ("youngest", "blow"),
    [
        pytest.param(1, signal.SIGKILL, id="a killed shell"),
        pytest.param(2, signal.SIGSTOP, id="a hung world", marks=pytest.mark.slow),
    ],
)
def test_what_the_machine_does_to_an_episode_is_not_the_agents(confined, youngest, blow):
    async def run():
        task = confined.task("like_1")
        session = await confined.open(task)
        assert " at 0x" in (await session.step("kept = 7\nprint(object())")).text
        os.kill(processes(confined.pool.workers[-1])[-youngest], blow)
        seen = [await session.step(code) for code in [*solution(confined, task), "print(kept)"]]
        await session.close()
        return seen

    *_, last, kept = asyncio.run(run())
    assert last.success and kept.text == "7\n" and confined.pool.faults == 1
    confined.pool.faults = 0


@pytest.mark.slow
def test_code_that_always_kills_its_worker_fails_only_its_episode():
    with AppWorldLite(LiteSettings(confine=False)) as env:
        actions = solution(env, env.task("like_1"))
        seen = play(env, "like_1", ["__import__('posix').__dict__['kill'](0, 9)", *actions])
        assert seen[0].done and "episode is over" in seen[0].text
        assert not any(each.success for each in seen) and env.pool.faults == 3
        assert play(env, "like_1", actions)[-1].success


def test_no_process_outlives_its_episode_or_the_environment(unconfined):
    def settles_at(count):
        for _ in range(300):
            if len(processes(worker)) == count:
                return True
            time.sleep(0.1)
        return False

    unconfined.close()  # the next episode gets a new worker
    for _ in range(3):
        attempt(unconfined, "pass")
    worker = unconfined.pool.workers[-1]
    assert settles_at(3)  # the worker, and the parents of shells and of this task's worlds
    unconfined.close()
    assert settles_at(0)
