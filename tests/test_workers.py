import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from harness import HarnessError
from harness.core.faults import recording
from harness.envs import serving
from harness.envs.recall import Memory, Recall
from harness.envs.workers import Pool, Recipe, WorkerFault

ENGINE = """
import os, runpy, subprocess, sys, time
serve = runpy.run_path(sys.argv[1])["serve"]

class Counter(dict):
    def open(self, key): self[key] = 0
    def close(self, key): del self[key]
    def add(self, key, amount):
        if amount == 13: os._exit(1)
        if amount == 666: time.sleep(600)
        self[key] += amount
        return self[key]
    def pid(self, *key): return os.getpid()
    def hang(self): time.sleep(600)
    def die(self): sys.exit("last words")
    def spawn(self): return subprocess.Popen(["sleep", "600"]).pid

serve(Counter)
"""
COUNTER = Recipe("Counter", [sys.executable, "-c", ENGINE, serving.__file__], 60, lifetime=3)
BLAMING = replace(COUNTER, if_fatal={"add": "over"}, harmless=("add", 0), lifetime=99)


@pytest.fixture
def pool():
    pool = Pool(COUNTER, 1)
    yield pool
    pool.close()


def ends(pid):
    for _ in range(500):
        status = Path(f"/proc/{pid}/status")
        if not status.exists() or "zombie" in status.read_text():
            return True
        time.sleep(0.02)
    return False


def opened(pool):
    lease = pool.lease()
    lease.call_now("open")
    return lease


def test_episodes_are_replayed_when_their_worker_dies(pool, tmp_path):
    first, second = opened(pool), opened(pool)
    assert (first.call_now("add", 2), second.call_now("add", 10)) == (2, 10)
    os.kill(pool.workers[0].process.pid, signal.SIGKILL)
    with recording(tmp_path / "faults"):
        assert (first.call_now("add", 1), second.call_now("add", 1)) == (3, 11)
    (fault,) = (tmp_path / "faults").read_text().splitlines()
    assert "Counter failed in add: it died" in fault


@pytest.mark.parametrize(("amount", "deadline"), [(13, 60), (666, 1)])
def test_a_call_that_is_fatal_every_time_ends_only_its_own_episode(amount, deadline):
    pool, memory = Pool(replace(BLAMING, deadline=deadline), 1), Memory()
    bystander = opened(pool)
    assert bystander.call_now("add", 2) == 2
    for lease in (Recall(pool, memory), Recall(pool, memory)):
        lease.call_now("open")
        assert [lease.call_now("add", n) for n in (1, amount, 1)] == [1, "over", "over"]
        lease.close()
    assert bystander.call_now("add", 2) == 4 and pool.faults == 3
    pool.close()


def test_episodes_that_share_a_worker_with_fatal_ones_are_not_blamed():
    def play(number):
        lease = opened(pool)
        return [lease.call_now("add", 13 if n == 20 and number < 3 else 1) for n in range(200)][-1]

    pool = Pool(BLAMING, 1)
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(play, range(8))) == ["over"] * 3 + [200] * 5
    pool.close()


def test_the_agent_is_not_blamed_if_a_harmless_call_fails_too():
    with pytest.raises(WorkerFault, match="it died"):
        opened(Pool(replace(BLAMING, harmless=("add", 13)), 1)).call_now("add", 13)


def test_closing_a_pool_ends_a_call_and_starts_no_other_worker(pool):
    lease = opened(pool)
    with ThreadPoolExecutor() as threads:
        hanging = threads.submit(lease.call_now, "add", 666)
        time.sleep(0.1)
        pool.close()
        assert isinstance(hanging.exception(), HarnessError)
    assert not pool.faults and not any(worker.stop.alive for worker in pool.workers)


def test_a_replay_that_differs_is_an_error(pool):
    lease = opened(pool)
    os.kill(lease.call_now("pid"), signal.SIGKILL)
    with pytest.raises(HarnessError, match="did not repeat"):
        lease.call_now("add", 1)


@pytest.mark.parametrize(
    ("method", "message"),
    [("hang", "no answer in 1.5 s"), ("die", "died. last words"), ("absent", "AttributeError")],
)
def test_a_lasting_fault_is_named_after_three_tries(method, message):
    deadline = 1.5 if method == "hang" else 60
    pool = Pool(replace(COUNTER, deadline=deadline), 1)
    with pytest.raises(WorkerFault, match=f"Counter failed in {method}: .*{message}"):
        pool.call(method)
    assert pool.faults == 3 and all(worker.process.poll() is not None for worker in pool.workers)


def test_a_worker_is_replaced_once_its_last_episode_is_over(pool):
    lasting = opened(pool)
    pids = [pool.call("pid") for _ in range(4)]
    assert pids[0] == pids[1] != pids[2] == pids[3]
    assert lasting.call_now("add", 1) == 1 and not pool.faults
    lasting.close()
    assert ends(pids[0])


def test_a_busy_worker_and_its_children_die_with_the_run():
    script = (
        "import sys; from harness.envs.workers import *\n"
        f"pool = Pool(Recipe('', {COUNTER.command!r}, 600, 9), 1)\n"
        "print(pool.call('pid'), pool.call('spawn'), flush=True); pool.call('hang')"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as run:
        pids = run.stdout.readline().split()
        time.sleep(0.2)
        run.kill()
    assert len(pids) == 2 and all(ends(int(pid)) for pid in pids)
