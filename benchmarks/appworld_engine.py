"""AppWorld, in groups of 8 episodes that each play a task's solution and are graded.

The official package runs either in a fresh process for each episode, which is the only way that it
keeps them apart, or in one reused process. Ours includes the worker, its forks, confinement and the
loading of each task, but not the worker's start, as the reused process leaves out its own.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from harness.envs.appworld import runtime
from harness.envs.appworld.lite.environment import AppWorldLite

GROUP = 8
STOCK = """
import json, sys
from appworld import AppWorld
for line in sys.stdin:
    task_id, actions = json.loads(line)
    with AppWorld(task_id) as world:
        for action in actions:
            world.execute(action)
        success = world.evaluate().success
    print(success, flush=True)
"""


class Stock:
    def __init__(self, root):
        command = [runtime.ensure() / "bin/python", "-B", "-Wignore", "-c", STOCK]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, env=runtime.variables(root), text=True, **pipes)

    def play(self, task, actions):
        print(json.dumps([task.id, actions]), file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "True\n"

    def close(self):
        self.process.kill()
        self.process.wait()


async def play_group(env, task):
    sessions = [await env.open(task) for _ in range(GROUP)]
    for action in env.reference_actions(task):
        seen = [await session.step(action) for session in sessions]
    for session in sessions:
        await session.close()
    assert all(observation.success for observation in seen)


def footprint(env):
    """Of the worker's whole process group, once closed episodes have gone."""
    time.sleep(1)
    (worker,), processes, kilobytes, descriptors = env.pool.workers, 0, 0, 0
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if (
                int((folder / "stat").read_text().rpartition(")")[2].split()[2])
                == worker.process.pid
            ):
                kilobytes += int((folder / "smaps_rollup").read_text().split("Pss:")[1].split()[0])
                descriptors += len(list((folder / "fd").iterdir()))
                processes += 1
        except OSError:  # it has ended
            continue
    return {"mb": round(kilobytes / 1024), "processes": processes, "descriptors": descriptors}


async def measure(groups=12, episodes=1000):
    """Milliseconds an episode over `groups` tasks, then the footprint as more episodes pass."""
    with AppWorldLite() as env, tempfile.TemporaryDirectory() as folder:
        root, tasks = Path(folder), env.tasks(env.splits.train)
        (root / "data").symlink_to(env.root / "data")
        reused, seconds = Stock(root), dict.fromkeys(["ours", "reused", "fresh"], 0.0)
        await play_group(env, tasks[1])
        reused.play(tasks[1], env.reference_actions(tasks[1]))
        for task in (timed := tasks[:: len(tasks) // groups]):
            actions, times = env.reference_actions(task), [time.perf_counter()]
            await play_group(env, task)
            times.append(time.perf_counter())
            for _ in range(GROUP):
                reused.play(task, actions)
            times.append(time.perf_counter())
            (fresh := Stock(root)).play(task, actions)  # one stands for the group
            fresh.close()
            seconds["ours"] += (times[1] - times[0]) / GROUP
            seconds["reused"] += (times[2] - times[1]) / GROUP
            seconds["fresh"] += time.perf_counter() - times[2]
        reused.close()

        footprints = {}
        for number in range(episodes // GROUP):
            await play_group(env, tasks[number % 25 * 9])  # so that the same tasks are loaded
            if number % 25 == 24:
                footprints[(number + 1) * GROUP] = footprint(env)
        assert env.pool.faults == 0
    return {
        "env": "appworld_lite",
        "ms_an_episode": {
            name: round(1000 * total / len(timed)) for name, total in seconds.items()
        },
        "times_fresh": round(seconds["fresh"] / seconds["ours"], 1),
        "times_reused": round(seconds["reused"] / seconds["ours"], 2),
        "after_episodes": footprints,
    }
