"""Times one full GRPO step on a CPU against TRL, alternating in one run. Needs `trl==1.21.0`.

A step samples every turn, plays ALFWorld, takes the reference's log-probabilities and updates a
rank-32 adapter. Each side has a process of its own, for its peak memory. Both sample every token
and then take a scripted one in its place, and their token streams must have the same hash.
"""

import argparse
import asyncio
import importlib
import json
import multiprocessing
import os
import resource
import sys
import time
from statistics import geometric_mean

from step_workload import Case, Workload

from harness.core.seeds import digest

OUR_SPINNING = os.environ["GOMP_SPINCOUNT"]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = {
    "nano-group8-turns8": Case("nano", 4, 8, 8),
    "nano-group16-turns30": Case("nano", 1, 16, 30),
    "smollm2-group8-turns8": Case(SMOL, 1, 8, 8),
    "smollm2-group16-turns8": Case(SMOL, 1, 16, 8),
}
TRL_BEST = {
    "nano": {"bf16": True, "micro_batch": 8, "blocks": 0, "pad": 0},
    SMOL: {"bf16": True, "micro_batch": 1, "blocks": 0, "pad": 0},
}
"""`blocks` is the size of continuous batching's cache; 0 is plain `generate`."""


class Clock:
    """A side's end of the pipe."""

    def __init__(self, workload, pipe):
        self._workload, self._pipe = workload, pipe

    def begin(self):
        if (step := self._pipe.recv()) is None:
            sys.exit()
        plays = asyncio.run(self._workload.plays(step))
        self._laps, self._started, self._cpu = {}, time.perf_counter(), time.process_time()
        return plays

    def lap(self, name):
        self._laps[name] = time.perf_counter() - self._started

    def finish(self, streams):
        self.lap("step")
        self._laps["cpu"] = time.process_time() - self._cpu
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        self._pipe.send((self._laps, peak, digest(streams)))


def serve(side, case, options, pipe):
    sys.stdout = sys.stderr
    workload = Workload(case)
    importlib.import_module(f"step_{side}").serve(workload, Clock(workload, pipe), options)


def measure(case, steps, sides):
    spawn, pipes, processes = multiprocessing.get_context("spawn"), {}, []
    for side, options in sides.items():
        # Importing the harness shortens OpenMP's spinning. TRL keeps its default, which is faster.
        os.environ["GOMP_SPINCOUNT"] = "300000" if side == "trl" else OUR_SPINNING
        pipes[side], theirs = spawn.Pipe()
        processes.append(
            spawn.Process(target=serve, args=(side, case, options, theirs), daemon=True)
        )
        processes[-1].start()
        theirs.close()
    figures = {}
    for step in range(steps + 1):
        hashes = set()
        for side in sorted(sides, reverse=bool(step % 2)):
            pipes[side].send(step)
            laps, figures[f"{side}_gb"], streams = pipes[side].recv()
            hashes.add(streams)
            for name, seconds in laps.items() if step else ():
                figures[f"{side}_{name}_s"] = figures.get(f"{side}_{name}_s", 0) + seconds / steps
        if len(hashes) > 1:
            raise SystemExit(f"The token streams differ at step {step}.")
    for pipe, process in zip(pipes.values(), processes, strict=True):
        pipe.send(None)
        process.join()
    if len(sides) > 1:
        figures["ratio"] = figures["trl_step_s"] / figures["ours_step_s"]
        figures["memory_ratio"] = figures["ours_gb"] / figures["trl_gb"]
    return dict(sorted(figures.items()))


def show(figures, as_json):
    figures = {k: round(v, 2) if isinstance(v, float) else v for k, v in figures.items()}
    text = json.dumps(figures) if as_json else "  ".join(f"{k}={v}" for k, v in figures.items())
    print(text, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--case", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--steps", type=int, default=2, help="timed, after one to warm up")
    parser.add_argument("--only", choices=["ours", "trl"], help="to profile or tune one side")
    parser.add_argument("--trl", type=json.loads, default={}, help="JSON, over TRL_BEST")
    parser.add_argument("--ours", type=json.loads, default={}, help="JSON, of --set's keys")
    options = parser.parse_args()
    results = []
    for name in options.case:
        case = CASES[name]
        sides = {"ours": options.ours, "trl": TRL_BEST[case.model] | options.trl}
        sides = {options.only: sides[options.only]} if options.only else sides
        results.append(measure(case, options.steps, sides))
        show({"case": name} | results[-1], options.json)
    if not options.only:
        ratios = [result["ratio"] for result in results]
        memory = max(result["memory_ratio"] for result in results)
        show(
            {"ratio": geometric_mean(ratios), "least_ratio": min(ratios), "memory_ratio": memory},
            options.json,
        )
