"""Times whole ALFWorld episodes on our engine and on the official one, alternating.

Both load the game from its file, reset, and play the same random actions, giving the observation,
the admissible commands and `won` at every step. Needs the `alfworld` extra.
"""

import time
from random import Random

from harness.experiment.config import make_environment


async def play(env, task, turns):
    """The seconds taken, and everything that was seen."""
    env.game.cache_clear()
    rng, started = Random(task.id), time.perf_counter()
    session = await env.open(task)
    seen = [session.opening]
    for _ in range(turns):
        commands = session.admissible
        seen += [commands, await session.step(rng.choice(commands))]
    await session.close()
    return time.perf_counter() - started, seen


async def measure(name, games, turns):
    engines = {engine: make_environment(name, {"engine": engine}) for engine in ("own", "official")}
    own = engines["own"]
    warm_up, *tasks = Random(0).sample(own.tasks(own.splits.validation), games + 1)
    for env in engines.values():
        await play(env, warm_up, 1)
    totals = dict.fromkeys(engines, 0.0)
    for task in tasks:
        results = {engine: await play(env, task, turns) for engine, env in engines.items()}
        if results["own"][1] != results["official"][1]:
            raise SystemExit(f"The engines disagree on {task.id}.")
        totals = {engine: totals[engine] + results[engine][0] for engine in engines}
    times = {f"{engine}_ms": round(1000 * total / games, 2) for engine, total in totals.items()}
    ratio = round(totals["official"] / totals["own"])
    return {"env": name, "games": games, "turns": turns, **times, "ratio": ratio}
