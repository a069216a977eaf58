"""One step of a method: what it is given, and what it leaves to be stored."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import isfinite
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

from harness.core.errors import HarnessError
from harness.core.seeds import derive_seed
from harness.core.types import Brief, Episode, Group, Task, invalid_share
from harness.envs.base import StateModel
from harness.experiment.budget import Budget, Spent
from harness.experiment.method import SOLVER
from harness.experiment.runtime import Runtime
from harness.experiment.symptoms import Watch, all_collapsed, failing_actions


class Position(NamedTuple):
    """Where a step stands in its stage."""

    step: int
    seed: int
    budget: Budget
    spent: Spent


class StepContext:
    def __init__(
        self, runtime: Runtime, position: Position, state: dict[str, Any], watch: Watch
    ) -> None:
        self._runtime = runtime
        self._env = runtime.agent.env
        self._position = position
        self._watch = watch
        self._rewards: dict[int, float] = {}
        self._briefs: list[Brief] = []  # one for each of `sampled`
        self._sampling = asyncio.Lock()  # calls made at once must not share their seeds
        self.step = position.step
        self.progress = position.budget.progress(position.spent)
        self._rate_share = runtime.config.learner.rate_share(self.step, self.progress)
        self.rng = Random(position.seed)
        self.state = state
        self.prompts = runtime.agent.view.roles
        self.sampled: list[tuple[str, Episode]] = []
        self.demonstration_tokens = 0
        self.symptoms: dict[str, str | None] = {}
        self.metrics: dict[str, float] = {}
        self.records: defaultdict[str, list[Mapping[str, object]]] = defaultdict(list)

    @property
    def states(self) -> StateModel:
        return self._env.state_model()

    def phase(self, shares: Sequence[float]) -> int:
        return self._position.budget.phase(shares, self._position.spent)

    def draw_tasks(self, count: int, *, with_actions: bool = False) -> list[Task]:
        data = self._runtime.data
        return self._draw(data.with_actions if with_actions else data.tasks, count)

    def reference_actions(self, task: Task) -> tuple[str, ...]:
        return self._runtime.data.reference_actions(task)

    def plan(self, actions: Sequence[str]) -> tuple[str, ...]:
        return self._env.plan(actions)

    async def draw_demonstrations(self, count: int) -> list[Episode]:
        data = self._runtime.data
        episodes = [await data.demonstration(n) for n in self._draw(data.demonstrations, count)]
        self.demonstration_tokens += sum(len(episode.sampled) for episode in episodes)
        if episodes:
            self.log({"demonstrations_cut_short": fmean(not e.success for e in episodes)})
        return episodes

    async def sample(
        self, adapter: str, briefs: Sequence[Brief], count: int
    ) -> list[list[Episode]]:
        for brief in briefs:
            if brief.task.split != self._env.splits.train:
                raise HarnessError(f"A method may sample training tasks only, not {brief.task.id}.")
        repeated = [brief for brief in briefs for _ in range(count)]
        async with self._sampling:
            first = len(self.sampled)
            seeds = [derive_seed(self._position.seed, first + n) for n in range(len(repeated))]
            policy = self._runtime.policy(_checked(adapter))
            episodes = await self._runtime.agent.run_all(repeated, seeds, policy)
            self.sampled += [(adapter, episode) for episode in episodes]
            self._briefs += repeated
        if own := [episode for name, episode in self.sampled if name == adapter]:
            self._watch.tell(f"replies of the {adapter}", failing_actions(own))
            self.log({f"invalid_actions/{adapter}": invalid_share(own)})
        groups = [episodes[n * count : (n + 1) * count] for n in range(len(briefs))]
        for brief, group in zip(briefs, groups, strict=True):
            if adapter == SOLVER and not (brief.plan or brief.probe):
                self.record("solver_groups", _outcomes(brief, group))
        return groups

    def update(
        self, adapter: str, groups: Sequence[Group], *, dual_clip: float | None = None
    ) -> None:
        if not groups:
            return
        rewards = [reward for group in groups for reward in group.rewards]
        episodes = [episode for group in groups for episode in group.episodes]
        for reward in (reward for reward in rewards if not isfinite(reward)):
            raise HarnessError(f"A reward of the {adapter} is {reward}, so the step was not taken.")
        self.diagnose(f"groups of the {adapter}", all_collapsed(adapter, groups))
        self._rewards.update(zip(map(id, episodes), rewards, strict=True))
        self._retell(episodes)
        self._runtime.make_room()
        metrics = {
            "reward": fmean(rewards),
            "zero_reward": fmean(reward == 0 for reward in rewards),
            "collapsed_groups": fmean(group.collapsed for group in groups),
            "turns": fmean(len(episode.turns) for episode in episodes),
            **self._runtime.learner.update(_checked(adapter), groups, dual_clip, self._rate_share),
        }
        self.log({f"{name}/{adapter}": value for name, value in metrics.items()})

    def imitate(self, adapter: str, episodes: Sequence[Episode]) -> None:
        self._retell(episodes)
        self._runtime.make_room()
        metrics = self._runtime.learner.imitate(_checked(adapter), episodes, self._rate_share)
        self.log({f"{name}/{adapter}": value for name, value in metrics.items()})

    def log(self, metrics: Mapping[str, float]) -> None:
        self.metrics.update({name: float(value) for name, value in metrics.items()})

    def diagnose(self, subject: str, symptom: str | None) -> None:
        self.symptoms[subject] = symptom

    def record(self, kind: str, record: Mapping[str, object]) -> None:
        self.records[_checked(kind)].append(record)

    def transcripts(self) -> list[dict[str, object]]:
        return [
            episode.transcript()
            | {"adapter": adapter, "reward": self._rewards.get(id(episode))}
            | {"goal": brief.goal, "plan": brief.plan}
            for (adapter, episode), brief in zip(self.sampled, self._briefs, strict=True)
        ]

    def _retell(self, episodes: Sequence[Episode]) -> None:
        """Under a window, a training prompt stands for every turn's prompt in that scene."""
        agent = self._runtime.agent
        if guided := [e for e in episodes if e.windows and e.training_prompt]:
            pairs = zip(self.sampled, self._briefs, strict=True)
            scenes = {tuple(e.prompt): (e.scene, agent.tools(brief)) for (_, e), brief in pairs}
            for episode in guided:
                if (scene := scenes.get(tuple(episode.training_prompt or ()))) is None:
                    raise HarnessError(
                        "This protocol writes each turn's prompt afresh, so a training_prompt must "
                        "be the prompt of an episode that was sampled in this step."
                    )
                agent.retell(episode, *scene)

    def _draw[T](self, population: Sequence[T], count: int) -> list[T]:
        if count > len(population):
            return self.rng.choices(population, k=count)
        return self.rng.sample(population, count)


def _outcomes(brief: Brief, episodes: Sequence[Episode]) -> dict[str, object]:
    """All that the collapse check needs, so that it never parses transcripts."""
    reward = brief.subtask_reward
    return {
        "task_id": brief.task.id,
        "success": [int(episode.success) for episode in episodes],
        "subtask_reward": list(map(reward, episodes)) if reward else None,
    }


def _checked(name: str) -> str:
    """Adapters and kinds of record become names of files."""
    if not name.isidentifier():
        raise HarnessError(f"The name {name!r} may hold only letters, digits and underscores.")
    return name
