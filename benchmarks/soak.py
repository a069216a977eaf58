"""Plays many short episodes, and exits with 1 if anything that they use keeps growing.

Groups of random play go through the agent loop, 16 episodes at a time, each group on the next of
the shuffled training tasks and every other one in a hidden scene. Between batches it measures this
process and all its descendants. The first quarter is warm-up: the median of the last quarter is
compared with that of the second.
"""

import argparse
import asyncio
import json
import os
import re
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from itertools import cycle
from pathlib import Path
from random import Random
from statistics import median

import psutil

from harness import Brief, Call
from harness.envs.base import environment_type
from harness.rollout.loop import AgentLoop, Reply
from harness.rollout.protocol import AgentSettings, Protocol

EPISODES = {
    "alfworld": 50_000,
    "alfworld_lite": 10_000,
    "scienceworld": 2000,
    "appworld_lite": 2000,
}
GROUP, TURNS, BATCHES = 8, 6, 25
ALLOWED = {"memory_mb": 16, "descriptors": 2, "processes": 0, "temporary_kb": 0}
"""Growth. Memory may instead grow by `MEMORY_SHARE`, if that is more."""
MEMORY_SHARE = 0.03


def in_alfworld(env, episode, rng):
    last = episode.turns[-1].observation if episode.turns else ""
    places = re.findall(r"\w+ \d+", episode.opening)
    near = re.findall(r"\w+ \d+", last) or places
    moves = [f"go to {rng.choice(places)}"] * 2 + [f"open {near[0]}", "inventory"]
    return rng.choice([*moves, f"take {rng.choice(near)} from {near[0]}"])


def in_scienceworld(env, episode, rng):
    if not episode.turns:
        return f"teleport to {rng.choice(['kitchen', 'workshop', 'greenhouse', 'outside'])}"
    if len(episode.turns) == 1:
        return "look around"
    things = re.findall(r"\tan? ([a-z ]+)", episode.turns[1].observation) or ["air"]
    verbs = [
        "pick up {}",
        "open {}",
        "activate {}",
        "look at {}",
        "move {} to {}",
        "connect {} to {}",
    ]
    return rng.choice(verbs).format(*(thing.strip() for thing in rng.choices(things, k=2)))


def in_appworld(env, episode, rng):
    """The solution, with accidents."""
    accidents = [
        "1 / 0",
        "kept = 'x' * 10**7",
        "__import__('posix')._exit(0)",
        "print('x' * 10**5)",
    ]
    solution = env.reference_actions(episode.task)
    turn = len(episode.turns)
    return solution[turn] if turn < len(solution) and rng.random() < 0.8 else rng.choice(accidents)


async def policy(loop, choose, episode, tools, seed):
    rng = Random(seed)
    while True:
        await asyncio.sleep(0)  # as a sampler would, so that the episodes interleave
        call = Call(loop.env.action.name, choose(loop.env, episode, rng))
        yield Reply(loop.format.write(call, tools))


def footprint(temporary):
    """Temporary space includes files that are open but have no name."""
    time.sleep(0.2)  # for the processes of closed episodes to go
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    memory, descriptors, files = 0, 0, list(temporary.rglob("*"))
    for process in processes:
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            memory += process.memory_full_info().pss
            for link in Path(f"/proc/{process.pid}/fd").iterdir():
                descriptors += 1
                with suppress(FileNotFoundError):  # the listing's own
                    files += [link] if str(link.readlink()).endswith("(deleted)") else []
    sizes = {(stat := path.stat()).st_ino: stat.st_size for path in files}
    return {
        "memory_mb": round(memory / 2**20),
        "descriptors": descriptors,
        "processes": len(processes),
        "temporary_kb": round(sum(sizes.values()) / 1024),
    }


def growing(early, late):
    allowed = ALLOWED | {"memory_mb": max(ALLOWED["memory_mb"], MEMORY_SHARE * early["memory_mb"])}
    return [name for name in allowed if late[name] - early[name] > allowed[name]]


async def soak(name, count, temporary):
    choose = globals()[f"in_{name.removesuffix('_lite')}"]
    samples, played, acted, seen, start = [], 0, 0, set(), time.monotonic()
    with environment_type(name)() as env:
        loop = AgentLoop(env, Protocol(AgentSettings(max_turns=TURNS)))
        tasks = env.tasks(env.splits.train)
        groups = zip(cycle(Random(0).sample(tasks, len(tasks))), cycle([False, True]))
        briefs = (Brief(task, hidden=hidden) for task, hidden in groups for _ in range(GROUP))
        for batch in range(1, BATCHES + 1):
            seeds = range(played, played := count * batch // BATCHES)
            chosen = [next(briefs) for _ in seeds]
            for episode in await loop.run_all(chosen, seeds, partial(policy, loop, choose)):
                acted += sum(turn.acted for turn in episode.turns)
                seen.add(episode.task.id)
            samples.append(footprint(temporary))
            print(name, played, *samples[-1].values(), file=sys.stderr, flush=True)
    quarter = BATCHES // 4
    early, late = (
        {measure: median(sample[measure] for sample in part) for measure in ALLOWED}
        for part in (samples[quarter : 2 * quarter], samples[-quarter:])
    )
    return {
        "env": name,
        "episodes": played,
        "tasks": len(seen),
        "actions_carried_out": acted,
        "seconds": round(time.monotonic() - start),
        "second_quarter": early,
        "last_quarter": late,
        "growing": growing(early, late),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", nargs="+", default=list(EPISODES), choices=EPISODES)
    parser.add_argument("--episodes", type=int, help="in place of each one's own number")
    options, failed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as folder:
        tempfile.tempdir = os.environ["TMPDIR"] = folder
        for name in options.env:
            result = asyncio.run(soak(name, options.episodes or EPISODES[name], Path(folder)))
            print(json.dumps(result), flush=True)
            failed |= bool(result["growing"])
    sys.exit(failed)
