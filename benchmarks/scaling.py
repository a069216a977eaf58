"""Gives each command its usual input and ten times that, and prints the ratio of CPU seconds.

Start-up hides what a command does with a small input, so each is also timed on the least input, and
the second ratio is of the time beyond that. Stored runs are the synthetic ones of `results.py`.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np
from results import HARNESS, SKILL, group, scores, write_run

NOISE_SECONDS = 0.3
SMALL_STEPS = ["--set", "zero_rl.tasks_per_step=2", "--set", "zero_rl.group_size=4"]


def start(*arguments, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL):
    command = [HARNESS, *map(str, arguments)]
    return subprocess.Popen(command, stdin=stdin, stdout=stdout, text=True)


def seconds(process):
    _, status, usage = os.wait4(process.pid, 0)
    if code := os.waitstatus_to_exitcode(status):
        raise SystemExit(f"{process.args} exited with {code}.")
    return usage.ru_utime + usage.ru_stime


def harness(*arguments, **streams):
    return seconds(start(*arguments, **streams))


def stored_runs(folder, count):
    for number in range(count):
        method = list(SKILL)[number % 4]
        write_run(folder / "runs" / str(number), method, number // 4, tasks=168, steps=200)
    return folder / "runs"


def run(folder, steps):
    sizes = ["--steps", steps, "--eval-tasks", steps]
    return harness("run", "--method", "zero_rl", *sizes, *SMALL_STEPS, "--out", folder)


def evaluate(folder, tasks):
    return harness("eval", "--model", "nano", "--eval-tasks", tasks, "--out", folder)


def collect(folder, tasks):
    return harness("collect", "--tasks", tasks, "--out", folder)


def data_file(folder, lines):
    collect(folder / "data", lines)
    data = ["--set", f"data.demonstrations={folder}/data/demonstrations.jsonl"]
    sizes = ["--steps", 1, "--eval-tasks", 1, "--set", "sft.demonstrations_per_step=2"]
    return harness("run", "--method", "sft", *data, *sizes, "--out", folder / "run")


def play(folder, actions):
    (folder / "actions").write_text("look\ninventory\n" * (actions // 2))
    with (folder / "actions").open() as lines:
        return harness("play", "--json", stdin=lines)


def compare(folder, tasks):
    text = scores("zero_rl", "appworld", 0, tasks, 0.5, np.random.default_rng(0))
    (folder / "scores.csv").write_text(text)
    return harness("compare", folder / "scores.csv", folder / "scores.csv")


def report(folder, runs):
    return harness("report", stored_runs(folder, runs), "--out", folder / "report")


def leaderboard(folder, runs):
    return harness("leaderboard", stored_runs(folder, runs), "--out", folder / "board")


def collapse(folder, steps):
    stored, rng = write_run(folder / "run", "sft", 0), np.random.default_rng(0)
    for step in range(1, steps + 1):
        stored.write_records("solver_groups", f"{step:06}", [group(True, rng) for _ in range(16)])
    return harness("collapse", stored.path)


def view(folder, steps):
    """A search that finds nothing, and so reads every episode."""
    stored = write_run(folder / "run", "sft", 0)
    episode = {"task_id": "t", "opening": "A room. " * 50, "stop": "turn_limit"}
    stored.write_records("train", "000001", [episode | {"turns": [["look", "Ok."]] * 30}] * 128)
    for step in range(2, steps + 1):
        shutil.copyfile(stored.records("train", "000001"), stored.records("train", f"{step:06}"))
    viewer = start("view", stored.path, "--no-open", stdout=subprocess.PIPE)
    try:
        connection = HTTPConnection(re.search(r"http://([\d.:]+)/", viewer.stdout.readline())[1])
        place = {}
        while place is not None:
            connection.request("GET", f"/api/episodes?{urlencode(place | {'task': 'absent'})}")
            place = json.load(connection.getresponse())["next"]
        connection.close()
    finally:
        os.kill(viewer.pid, signal.SIGTERM)
    return seconds(viewer)


def sweep(folder, cells):
    (folder / "study.toml").write_text(f'methods = ["zero_rl"]\nseeds = {list(range(cells))}\n')
    return harness("sweep", folder / "study.toml", "--dry-run")


def check(folder, tasks):
    return harness("check", "alfworld_lite", "--tasks", tasks)


def data(folder, games):
    size = f"alfworld_lite.train_games={games}"
    return harness("data", "alfworld_lite", "--references", "--set", size)


def pretrain(folder, steps):
    return harness("pretrain", "--steps", steps, "--out", folder / "model")


class Case(NamedTuple):
    measure: Callable[[Path, int], float]
    unit: str
    usual: int


CASES = {
    "run": Case(run, "steps and evaluation tasks", 4),
    "eval": Case(evaluate, "tasks", 12),
    "collect": Case(collect, "tasks", 200),
    "data-file": Case(data_file, "demonstrations", 200),
    "play": Case(play, "actions", 10_000),
    "compare": Case(compare, "tasks", 2500),
    "report": Case(report, "runs", 20),
    "leaderboard": Case(leaderboard, "runs", 20),
    "collapse": Case(collapse, "steps", 200),
    "view": Case(view, "steps", 100),
    "sweep": Case(sweep, "cells, dry", 100),
    "check": Case(check, "tasks", 6),
    "data": Case(data, "games", 300),
    "pretrain": Case(pretrain, "steps", 6),
}


def timed(case, size):
    with tempfile.TemporaryDirectory() as scratch:
        return case.measure(Path(scratch), size)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    print("| Command | Usual input | Least (s) | Usual (s) | Ten times (s) | Ratio | Net ratio |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in parser.parse_args().only:
        case = CASES[name]
        least, usual, large = (timed(case, size) for size in (1, case.usual, 10 * case.usual))
        # Scaled for the one unit in the least input, so that linear growth gives 10.
        beyond = (large - least) / (10 - 1 / case.usual) * (1 - 1 / case.usual) * 10
        net = f"{beyond / (usual - least):.1f}" if usual - least > NOISE_SECONDS else ""
        times = f"{least:.1f} | {usual:.1f} | {large:.1f} | {large / usual:.1f} | {net}"
        print(f"| `{name}` | {case.usual:,} {case.unit} | {times} |", flush=True)


if __name__ == "__main__":
    main()
