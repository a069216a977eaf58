"""Score grids with a known truth. `python -m tests.simulation` prints the table in the docs."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import norm

from harness import Task
from harness.evaluation.gate import check
from harness.evaluation.results import Entry
from harness.evaluation.scores import Scores
from harness.evaluation.statistics import difference, rate

NORMAL = norm.ppf((np.arange(20_000) + 0.5) / 20_000)


def scores_of(success, method="m", scenario_size=0):
    success = np.asarray(success, dtype=float)
    seeds = [str(seed) for seed in range(len(success))]
    tasks = _tasks(success.shape[1], scenario_size)
    return Scores(method, "env", "test", "", "", seeds, tasks, success)


@cache
def _tasks(count, size):
    return [Task(f"t{n:04}", "test", "", {}, f"s{n // size}" if size else "") for n in range(count)]


@dataclass(frozen=True)
class World:
    """On the logit scale, every effect is normal with the given deviation."""

    seeds: tuple[int, int] = (1, 1)
    level: float = 0.3
    task_spread: float = 2.5
    """At 2.5, a fifth of tasks are won over 90% of the time, and a sixth under 10%."""
    seed_spread: float = 0.0
    seed_by_task: float = 0.0
    tasks: int = 134
    scenario_size: int = 0

    def truth(self, shift=0.0):
        spread = np.linalg.norm([self.task_spread, self.seed_spread, self.seed_by_task])
        return 100 * expit(self.level + shift + spread * NORMAL).mean()

    def pairs(self, trials, drop=0.0):
        rng, size = np.random.default_rng(0), self.scenario_size or 1
        shift = brentq(lambda shift: self.truth(shift) - self.truth() + drop, -9, 9)
        for _ in range(trials):
            ease = self.level + self.task_spread * rng.normal(size=self.tasks // size).repeat(size)
            yield [self._draw(rng, ease + shift * n, seeds) for n, seeds in enumerate(self.seeds)]

    def _draw(self, rng, ease, seeds):
        size = self.scenario_size or 1
        luck = self.seed_spread * rng.normal(size=(seeds, 1))
        fit = self.seed_by_task * rng.normal(size=(seeds, self.tasks // size)).repeat(size, axis=1)
        won = rng.random((seeds, self.tasks, 4)) < expit(ease + luck + fit)[..., None]
        return scores_of(won, scenario_size=self.scenario_size)

    def coverage(self, trials):
        """In percent: of the baseline's rate, and of a difference of 8 points."""
        truth, hits = self.truth(), []
        for before, after in self.pairs(trials, drop=8):
            own, change = rate(before), difference(before, after)
            hits.append((own.ci_low <= truth <= own.ci_high, change.ci_low <= -8 <= change.ci_high))
        return 100 * np.mean(hits, axis=0)

    def alarms(self, trials, drop=0.0):
        return 100 * np.mean([gate(*pair).regression for pair in self.pairs(trials, drop)])


def gate(before, after):
    return check(Entry(before, []), Entry(after, []), 0.05)


WILD = World(seed_spread=0.8, seed_by_task=0.5)
WORLDS = {
    "one seed each": World(),
    "one seed each, tasks less varied": World(task_spread=1.7),
    "56 scenarios of 3 tasks": World(tasks=168, scenario_size=3, seed_by_task=0.7),
    "3 against 3 seeds that differ a lot": replace(WILD, seeds=(3, 3)),
    "5 against 1 seeds that differ a lot": replace(WILD, seeds=(5, 1)),
    "5 against 2 seeds that differ a lot": replace(WILD, seeds=(5, 2)),
    "3 against 3 seeds that differ a little": World((3, 3), seed_spread=0.15, seed_by_task=0.3),
    "5 against 1 seeds that differ a little": World((5, 1), seed_spread=0.15, seed_by_task=0.3),
}

if __name__ == "__main__":
    for name, world in WORLDS.items():
        figures = [*world.coverage(10_000), world.alarms(10_000), world.alarms(10_000, drop=8)]
        print(f"| {name} | {' | '.join(f'{figure:.1f}' for figure in figures)} |")
    for seeds in [(1, 2), (1, 5), (2, 1), (2, 5)]:
        print(f"False alarms with seeds {seeds}: {replace(WILD, seeds=seeds).alarms(10_000):.1f}")
