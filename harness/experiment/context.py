"""One step of a method: what it is given, and what it leaves to be stored."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from random import Random
from statistics import fmean
from typing import Any

from harness.core.errors import HarnessError
from harness.core.seeds import derive_seed
from harness.core.types import Brief, Episode, Group, Task
from harness.envs.base import StateModel
from harness.experiment.runtime import Runtime


class StepContext:
    def __init__(self, runtime: Runtime, step: int, state: dict[str, Any]) -> None:
        self._runtime = runtime
        self._env = runtime.agent.env
        self._seed = derive_seed(runtime.config.seed, "step", step)
        self._rewards: dict[int, float] = {}
        self.step = step
        self.steps = runtime.config.steps
        self.rng = Random(self._seed)
        self.state = state
        self.prompts = self._env.prompts
        self.sampled: list[tuple[str, Episode]] = []
        self.metrics: dict[str, float] = {}
        self.records: defaultdict[str, list[Mapping[str, object]]] = defaultdict(list)

    @property
    def states(self) -> StateModel:
        if self._env.states is None:
            name = self._runtime.config.env
            raise HarnessError(f"This method needs a world state, and {name} has none.")
        return self._env.states

    def draw_tasks(self, count: int) -> list[Task]:
        tasks = self._env.tasks(self._env.splits.train)
        if count > len(tasks):
            return self.rng.choices(tasks, k=count)
        return self.rng.sample(tasks, count)

    def reference_actions(self, task: Task) -> tuple[str, ...]:
        return self._env.reference_actions(task)

    async def sample(
        self, adapter: str, briefs: Sequence[Brief], count: int
    ) -> list[list[Episode]]:
        for brief in briefs:
            if brief.task.split != self._env.splits.train:
                raise HarnessError(f"A method may sample training tasks only, not {brief.task.id}.")
        repeated = [brief for brief in briefs for _ in range(count)]
        seeds = [derive_seed(self._seed, len(self.sampled) + n) for n in range(len(repeated))]
        episodes = await self._runtime.run(repeated, seeds, adapter)
        self.sampled += [(adapter, episode) for episode in episodes]
        return [episodes[n * count : (n + 1) * count] for n in range(len(briefs))]

    def update(self, adapter: str, groups: Sequence[Group]) -> None:
        if not groups:
            return
        rewards = [reward for group in groups for reward in group.rewards]
        episodes = [episode for group in groups for episode in group.episodes]
        self._rewards.update(zip(map(id, episodes), rewards, strict=True))
        metrics = {
            "reward": fmean(rewards),
            "zero_reward": fmean(reward == 0 for reward in rewards),
            "collapsed_groups": fmean(group.collapsed for group in groups),
            "turns": fmean(len(episode.turns) for episode in episodes),
            **self._runtime.learner.update(adapter, groups),
        }
        self.log({f"{name}/{adapter}": value for name, value in metrics.items()})

    def log(self, metrics: Mapping[str, float]) -> None:
        self.metrics.update({name: float(value) for name, value in metrics.items()})

    def record(self, kind: str, record: Mapping[str, object]) -> None:
        self.records[kind].append(record)

    def transcripts(self) -> list[dict[str, object]]:
        return [
            episode.transcript() | {"adapter": adapter, "reward": self._rewards.get(id(episode))}
            for adapter, episode in self.sampled
        ]
