import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import HarnessError
from harness.envs.workers import Pool, Recipe, WorkerFault

ENGINE = """
import os, subprocess, sys, time
from harness.envs.serving import serve

class Counter(dict):
    def open(self, key): self[key] = 0
    def close(self, key): del self[key]
    def add(self, key, amount):
        self[key] += amount
        return self[key]
    def pid(self, *key): return os.getpid()
    def hang(self): time.sleep(600)
    def die(self): sys.exit("last words")
    def spawn(self): return subprocess.Popen(["sleep", "600"]).pid

serve(Counter)
"""


@pytest.fixture
def pool():
    pool = Pool(Recipe("Counter", [sys.executable, "-c", ENGINE], deadline=60, lifetime=3), 1)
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


def test_episodes_are_replayed_when_their_worker_dies(pool):
    first, second = opened(pool), opened(pool)
    assert (first.call_now("add", 2), second.call_now("add", 10)) == (2, 10)
    os.kill(pool.workers[0].process.pid, signal.SIGKILL)
    assert (first.call_now("add", 1), second.call_now("add", 1)) == (3, 11)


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
    pool = Pool(Recipe("Counter", [sys.executable, "-c", ENGINE], deadline, lifetime=3), 1)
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
        f"pool = Pool(Recipe('', [sys.executable, '-c', {ENGINE!r}], 600, 9), 1)\n"
        "print(pool.call('pid'), pool.call('spawn'), flush=True); pool.call('hang')"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as run:
        pids = run.stdout.readline().split()
        time.sleep(0.2)
        run.kill()
    assert len(pids) == 2 and all(ends(int(pid)) for pid in pids)
