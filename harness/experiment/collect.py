"""Makes reference actions and demonstrations, by keeping the tries that win training tasks."""

from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import HarnessError
from harness.core.faults import recording
from harness.core.files import write_text
from harness.core.run_folder import RunFolder
from harness.core.seeds import derive_seed
from harness.core.types import Brief, Episode, Task
from harness.envs.base import Environment
from harness.evaluation.protocol import subset
from harness.experiment.claim import claim
from harness.experiment.config import Config
from harness.experiment.data_file import actions_line, demonstration_line
from harness.experiment.manifest import describe
from harness.experiment.players import open_player
from harness.experiment.progress import progress
from harness.rollout.examples import scripted_moves
from harness.rollout.loop import AgentLoop, Policy

BATCH = 1024
"""Episodes held in memory at once."""


class Collection(NamedTuple):
    actions: Path
    demonstrations: Path
    won: int
    tasks: int

    def __str__(self) -> str:
        return (
            f"Kept a winning episode for {self.won} of {self.tasks} training tasks. Use them with\n"
            f"  --set data.actions={self.actions}\n"
            f"  --set data.demonstrations={self.demonstrations}"
        )


async def collect(
    config: Config,
    env: Environment,
    out: Path,
    size: int | None,
    attempts: int,
    *,
    scripted: bool,
    allow_code_change: bool,
) -> Collection:
    if attempts < 1 or (size is not None and size < 1):
        raise HarnessError("Tasks and attempts must be at least 1.")
    folder = RunFolder(out)
    tasks = subset(env.tasks(env.splits.train), size)
    manifest = await describe(config, env, tasks, has_model=not scripted)
    manifest["config"]["collect"] = {"scripted": scripted, "attempts": attempts}
    with claim(folder, manifest, allow_code_change), recording(folder.faults):
        if folder.actions.exists():
            pass
        elif scripted:
            await _store(_follow(AgentLoop(env, config.resolved_protocol()), tasks), folder)
        else:
            async with open_player(config, env, folder) as (loop, policy):
                await _store(_try(loop, policy, tasks, attempts, config.seed), folder)
    won = folder.actions.read_bytes().count(b"\n")
    return Collection(folder.actions, folder.demonstrations, won, len(tasks))


async def _follow(loop: AgentLoop, tasks: Sequence[Task]) -> AsyncIterator[Episode]:
    with progress("Demonstrating", len(tasks)) as advance:
        for task in tasks:
            yield await loop.perform(Brief(task), scripted_moves(loop.env, task, loop.format))
            advance()


async def _try(
    loop: AgentLoop, policy: Policy, tasks: Sequence[Task], attempts: int, seed: int
) -> AsyncIterator[Episode]:
    """Each task until it is won."""
    for attempt in range(1, attempts + 1):
        lost: list[Task] = []
        with progress(f"Attempt {attempt}", len(tasks)) as advance:
            for batch in (tasks[n : n + BATCH] for n in range(0, len(tasks), BATCH)):
                seeds = [derive_seed(seed, "collect", task.id, attempt) for task in batch]
                briefs = list(map(Brief, batch))
                for episode in await loop.run_all(briefs, seeds, policy, lambda *_: advance()):
                    lost += [] if episode.success else [episode.task]
                    yield episode
        if not (tasks := lost):
            return


async def _store(episodes: AsyncIterator[Episode], folder: RunFolder) -> None:
    lines = [(actions_line(e), demonstration_line(e)) async for e in episodes if e.success]
    if not lines:
        raise HarnessError("No episode won its task, so there is nothing to keep.")
    actions, demonstrations = map("".join, zip(*lines, strict=True))
    write_text(folder.demonstrations, demonstrations)
    write_text(folder.actions, actions)  # last, as it marks the work done
