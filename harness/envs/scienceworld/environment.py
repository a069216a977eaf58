"""`scienceworld`: the official tasks, played by workers that each hold many episodes."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from random import Random
from typing import Any, Literal

from pydantic import Field, field_validator

from harness.core.errors import HarnessError, unknown
from harness.core.files import cache_folder, once
from harness.core.seeds import digest
from harness.core.settings import Settings
from harness.core.types import Observation, Task
from harness.envs.base import Finding, NanoRecipe, Script, Session
from harness.envs.recall import Memory, Recall
from harness.envs.scienceworld import package
from harness.envs.scienceworld.gold import eto_lengths, shortest_win
from harness.envs.scienceworld.prompts import ACT, PROMPTS, manual
from harness.envs.scienceworld.scripts import WORDS, Survey, write_script
from harness.envs.scienceworld.states import ScienceWorldStates, Snapshot, Thing
from harness.envs.scienceworld.tasks import ETO, SPLITS, VARIATIONS, list_tasks, variations
from harness.envs.workers import Lease, Pool, PooledEnvironment, Recipe

Simplification = Literal[
    "easy", "teleportAction", "openDoors", "selfWateringFlowerPots", "openContainers"
]
CALL_SECONDS = 300
_BROKEN = {"text": "That action brought the simulator down.", "valid": False, "score": -100}


class ScienceWorldSettings(Settings):
    simplifications: list[Simplification] = Field(["easy"], description="The jar's own.")
    train_on: Literal["all", "eto"] = Field("all", description="All 30 tasks, or ETO's 24.")
    train_variations: int | None = Field(
        None, ge=1, description="The most of each task to train on."
    )
    workers: int = Field(1, ge=1, le=256, description="JVMs. With one, a run repeats exactly.")

    @field_validator("simplifications", mode="before")
    @classmethod
    def _split_as_the_jar_does(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value


class ScienceWorldSession(Session):
    def __init__(self, pool: Pool, lease: Lease, first: dict[str, Any], hidden: bool) -> None:
        self._pool = pool
        self._lease = lease
        self._latest = first
        self.opening = first["text"] if hidden else f"{first['text']}\n\n{first['task']}"
        self.manual = manual(first["commands"])
        self.goal = "" if hidden else first["task"]

    async def step(self, action: str) -> Observation:
        self._latest = reply = await self._lease.call("play", action)
        if (score := reply.get("score")) is None:
            return Observation(reply["text"], done=reply["done"], valid=reply["valid"])
        # A negative score is a failure for good: `reset task` must not get to clear it.
        return Observation(reply["text"], score == 100, not 0 <= score < 100, reply["valid"], score)

    async def state(self) -> Snapshot:
        changes = self._latest.get("changes", ())
        return Snapshot([Thing(*row) for row in changes], self._latest.get("handled", ()))

    async def close(self) -> None:
        await self._pool.run(self._lease.close)


class ScienceWorld(PooledEnvironment):
    """The official ScienceWorld tasks (extra `scienceworld`)."""

    settings_type = ScienceWorldSettings
    settings: ScienceWorldSettings
    splits = SPLITS
    other_splits = (ETO,)
    prompts = PROMPTS
    action = ACT
    max_turns = 100
    idle = "wait"
    states = ScienceWorldStates()
    nano = NanoRecipe(
        "scienceworld",
        "scienceworld",
        {"train_on": "eto", "train_variations": 40},
        steps=1400,
        words=WORDS,
    )

    def __init__(self, settings: ScienceWorldSettings | None = None) -> None:
        super().__init__(settings)
        self._simplifications = ",".join(sorted(set(self.settings.simplifications)))
        self._memory = Memory()
        self._survey = lru_cache(maxsize=1024)(self._ask_survey)

    def recipe(self) -> Recipe:
        package.folder()
        command = [sys.executable, "-P", "-m", "harness.envs.scienceworld.engine"]
        # Options from outside could change the JVM's hashing, and with it every observation.
        variables = {k: v for k, v in os.environ.items() if not ("JAVA" in k and "OPTIONS" in k)}
        return Recipe(
            "ScienceWorld",
            command,
            deadline=CALL_SECONDS,
            lifetime=20_000,
            environment=variables,
            if_fatal={"play": _BROKEN},
            harmless=("play", self.idle),
            is_inert=lambda reply: not reply["valid"],
        )

    def protocol(self, split: str) -> str:
        engine = f"jar={package.PINNED['scienceworld']} hash=constant"
        return f"simplifications={self._simplifications or 'none'} {engine}"

    def task(self, task_id: str) -> Task:
        name, _, number = task_id.partition("/")
        if name not in VARIATIONS:
            raise unknown("task", name, VARIATIONS)
        for split in SPLITS:
            if number.isdecimal() and len(number) < 9 and int(number) in variations(name, split):
                return Task(f"{name}/{int(number)}", split, name)
        raise HarnessError(f"The ids of {name} run from {name}/0 to {name}/{VARIATIONS[name] - 1}.")

    async def open(self, task: Task, *, hidden: bool = False) -> Session:
        lease = Recall(self.pool, self._memory)
        first = await lease.call("open", *self._scene(task), hidden)
        return ScienceWorldSession(self.pool, lease, first, hidden)

    def diagnose(self) -> Iterator[Finding]:
        yield Finding("the jar, a JVM and JPype", not package.missing(), package.INSTALL)

    def script(self, task: Task, rng: Random, progress: float) -> Script:
        reference, survey = partial(self.reference_actions, task), partial(self._survey, task)
        return write_script(task, reference, survey, rng)

    def _tasks(self, split: str) -> Sequence[Task]:
        if split == SPLITS.train:
            return list_tasks(
                split, self.settings.train_on == "eto", self.settings.train_variations
            )
        return list_tasks(split)

    def _reference_actions(self, task: Task) -> tuple[str, ...]:
        engine = digest([package.PINNED, self.protocol(task.split)])[:12]
        cached = cache_folder() / "scienceworld" / f"gold-{engine}" / f"{task.id}.json"
        with once(cached) as made:
            if made:
                made.write_text(json.dumps(self._solve(task)))
        return tuple(json.loads(cached.read_bytes()))

    def _solve(self, task: Task) -> list[str]:
        return shortest_win(
            self.pool.call("gold_path", *self._scene(task)), partial(self._start, task)
        )

    def _reference_length(self, task: Task) -> int:
        """Only where it is shipped: a gold path takes far longer to make than an episode."""
        return eto_lengths().get(task.id, 0) if self._simplifications == "easy" else 0

    def _start(self, task: Task) -> Lease:
        lease = Recall(self.pool, self._memory)
        lease.call_now("open", *self._scene(task), False)
        return lease

    def _ask_survey(self, task: Task) -> Survey:
        return list(self.pool.call("survey", *self._scene(task)))

    def _scene(self, task: Task) -> tuple[str, int, str]:
        return task.kind, int(task.id.partition("/")[2]), self._simplifications
