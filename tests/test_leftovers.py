"""However a run ends, none of its processes or temporary files is left."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.test_vllm import eventually

PLAY = """
import asyncio, sys
from harness.envs.base import environment_type

async def play(env, action):
    session = await env.open(env.tasks(env.splits.train)[0])
    await session.step(env.idle)
    print("playing", flush=True)
    if input() == "error":
        raise RuntimeError
    await session.step(action)

with environment_type(sys.argv[1])() as env:
    asyncio.run(play(env, sys.argv[2]))
"""
SETUP = """
from harness.envs.appworld import runtime
runtime._run("wait", ["sh", "-c", "touch started; sleep 600; :"], {"PATH": "/usr/bin:/bin"})
"""


def working_in(folder):
    """With all their descendants."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd() == str(folder):
                found |= {process, *process.children(recursive=True)}
    return found


def are_gone(processes):
    with suppress(psutil.NoSuchProcess):
        return not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes)
    return False


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["normal", "error", "SIGTERM", "SIGKILL"])
@pytest.mark.parametrize("env", ["alfworld_lite", "scienceworld", "appworld_lite"])
def test_an_environment_leaves_nothing(env, ending, tmp_path):
    is_signal = ending.startswith("SIG")
    action = "while True: pass" if is_signal and env == "appworld_lite" else "pass"
    command, pipe = [sys.executable, "-c", PLAY, env, action], subprocess.PIPE
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=variables, stdin=pipe, stdout=pipe) as run:
        assert run.stdout.readline() == b"playing\n"
        processes = working_in(tmp_path)
        assert len(processes) > 1 or env == "alfworld_lite"
        if not is_signal or action != "pass":
            os.write(run.stdin.fileno(), f"{ending}\n".encode())
        if is_signal:
            with suppress(subprocess.TimeoutExpired):
                run.wait(0.5)
            run.send_signal(signal.Signals[ending])
        assert (run.wait() == 0) == (ending == "normal")
    eventually(lambda: are_gone(processes))
    assert not list(tmp_path.iterdir())


def test_appworlds_setup_ends_with_a_killed_run(tmp_path):
    with subprocess.Popen([sys.executable, "-c", SETUP], cwd=tmp_path) as run:
        eventually((tmp_path / "started").exists)
        assert len(working_in(tmp_path)) >= 3
        run.kill()
    eventually(lambda: not working_in(tmp_path))


@pytest.mark.slow
def test_the_jvm_does_not_grow():
    soak = Path(__file__).parents[1] / "benchmarks" / "soak.py"
    command = [sys.executable, soak, "--env", "scienceworld"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
