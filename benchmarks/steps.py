"""Times an evaluation and each kind of training step, at the `cpu` profile's settings for nano."""

import argparse
import asyncio
import json
import time

from harness import SOLVER
from harness.evaluation.protocol import grid
from harness.experiment.api import flags
from harness.experiment.budget import Budget
from harness.experiment.config import resolve
from harness.experiment.context import Position, StepContext
from harness.experiment.runtime import Runtime
from harness.experiment.symptoms import Watch

STEPS = {
    "evaluation": ("base", 0),
    "sft": ("sft", 0),
    "zero_rl": ("zero_rl", 0),
    "actguide": ("actguide", 0),
    "proposer": ("explorer_zero", 0),
    "solver": ("explorer_zero", 99),
}
"""The method, and how far into a run of 100 steps."""


async def take(runtime, step, seed):
    """The episodes that it sampled, and its tokens."""
    if not runtime.config.stages:
        env = runtime.agent.env
        briefs, seeds = grid(env.tasks(env.splits.validation), 4, seed)
        played, size = [], runtime.config.agent.concurrency
        for part in (slice(n, n + size) for n in range(0, len(briefs), size)):  # as scoring does
            played += await runtime.agent.run_all(briefs[part], seeds[part], runtime.policy(SOLVER))
        return len(played), sum(len(episode.sampled) for episode in played)
    context = StepContext(
        runtime, Position(step, seed, Budget.of(steps=100), {"steps": step}), {}, Watch()
    )
    await runtime.config.stages[0].build().step(context)
    sampled = sum(len(episode.sampled) for _, episode in context.sampled)
    return len(context.sampled), sampled + context.demonstration_tokens


def measure(name, repeats):
    method, step = STEPS[name]
    config = resolve(flags({"learner.learning_rate": 0}, method=method))
    with config.environment() as env:
        runtime = Runtime(config, env)
        runtime.adapters.add(SOLVER)
        env.reference_actions(env.tasks(env.splits.train)[0])  # which learns its priors, once
        started, cpu = time.perf_counter(), time.process_time()
        counts = [asyncio.run(take(runtime, step, seed)) for seed in range(repeats)]
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
    episodes, tokens = (sum(column) // repeats for column in zip(*counts, strict=True))
    times = {"seconds": round(seconds / repeats, 2), "cpu_seconds": round(cpu / repeats, 2)}
    return {"step": name, "episodes": episodes, "tokens": tokens, **times}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    for name in options.step:
        print(json.dumps(measure(name, options.repeats)), flush=True)
