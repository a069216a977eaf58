"""Scores a policy on a run's tasks. Each finished episode is kept at once, for a resume."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError
from harness.core.plugins import short_name
from harness.core.run_folder import RunFolder
from harness.core.types import Episode, Task
from harness.envs.requirements import refuse, task_flaw
from harness.evaluation.protocol import grid
from harness.evaluation.score_file import name_term, score_row, write_scores
from harness.evaluation.scores import BASE
from harness.experiment.config import Config
from harness.experiment.progress import progress
from harness.experiment.symptoms import Watch, failing_actions
from harness.rollout.loop import AgentLoop, Policy

FIRST_EPISODES = 8
"""So many are enough to say that the actions mostly fail."""


@dataclass(frozen=True)
class Scorer:
    config: Config
    tasks: Sequence[Task]
    manifest: Mapping[str, Any]
    folder: RunFolder

    async def score(self, agent: AgentLoop, policy: Policy, *, final: bool) -> None:
        folder, label = self.folder, "final" if final else BASE
        name = self.manifest["label"] if final else BASE
        journal = _Journal(folder.episodes / f"unfinished-{label}.jsonl")
        played = await self._play(agent, policy, journal, f"Evaluating {name}")
        if not any(entry["row"].get("turns") for entry in played):
            journal.path.unlink()
            if not any(folder.episodes.iterdir()):  # so that the mended run may take the folder
                folder.episodes.rmdir()
            raise HarnessError(
                f"No prompt fits in the model's context, or in agent.max_context "
                f"({agent.settings.max_context})."
            )
        folder.write_records("eval", label, (entry["transcript"] for entry in played))
        labels = self._labels(agent, name)
        rows = [labels | entry["row"] for entry in played]
        write_scores(folder.scores if final else folder.base_scores, rows)
        journal.path.unlink()

    async def _play(
        self, agent: AgentLoop, policy: Policy, journal: "_Journal", title: str
    ) -> list[dict[str, Any]]:
        config, samples = self.config, self.config.eval.samples
        tasks = [agent.env.measured(task) for task in self.tasks]
        for task in tasks:
            refuse(task_flaw(task))
        briefs, seeds = grid(tasks, samples, config.seed)
        # A CPU's rounding depends on which episodes share a batch. So that a resumed run repeats
        # an unbroken one, it plays them in fixed rounds, and an unfinished round again.
        every, size = range(len(briefs)), config.agent.concurrency
        waiting: list[Sequence[int]] = [[n for n in every if n not in journal.entries]]
        if (
            config.device == "cpu"
            and config.sampler.engine == "embedded"
            and not config.endpoint.url
        ):
            waiting = [
                every[n * size : (n + 1) * size] for n in sorted({n // size for n in waiting[0]})
            ]

        first: list[Episode] = []
        watch, silent = Watch(), dict[int, dict[str, Any]]()
        with progress(title, len(briefs), len(briefs) - sum(map(len, waiting))) as advance:

            def keep(numbers: Sequence[int], position: int, episode: Episode) -> None:
                row = score_row(episode, numbers[position] % samples)
                entry = {"row": row, "transcript": episode.transcript()}
                if config.endpoint.url and _is_silent(episode):
                    silent[numbers[position]] = entry  # not kept, so that a repeat asks again
                else:
                    journal.add(numbers[position], entry)
                advance()
                if len(first) < min(FIRST_EPISODES, len(briefs)):
                    first.append(episode)
                    if len(first) == min(FIRST_EPISODES, len(briefs)):
                        watch.tell("replies", failing_actions(first))

            for numbers in waiting:
                cells = [briefs[n] for n in numbers], [seeds[n] for n in numbers]
                episodes = await agent.run_all(*cells, policy, partial(keep, numbers))
                watch.tell("replies", failing_actions(episodes))
        if 2 * len(silent) > len(briefs):
            raise HarnessError(
                f"The endpoint sent only empty replies in {len(silent)} of {len(briefs)} episodes, "
                "so nothing is scored. Check the server and its chat template, then run this again."
            )
        return [silent.get(n) or journal.entries[n] for n in every]

    def _labels(self, agent: AgentLoop, name: str) -> dict[str, object]:
        config, manifest = self.config, self.manifest
        protocol = agent.protocol
        terms = [
            f"tasks={len(self.tasks)}/{manifest['split_size']} turns={agent.max_turns}",
            f"reply={config.agent.max_reply_tokens} context={agent.settings.max_context}",
            f"temperature={config.eval.temperature:g} prompts={manifest['hashes']['prompts'][:8]}",
            agent.env.protocol(self.tasks[0].split),
            *protocol.terms(),
            name_term(protocol.name, protocol.changed),
        ]
        return {
            "method": name,
            "env": short_name(config.env),
            "split": config.eval.split,
            "seed": config.seed,
            "model": Path(config.model).name if Path(config.model).is_absolute() else config.model,
            "protocol": " ".join(filter(None, terms)),
        }


def _is_silent(episode: Episode) -> bool:
    return bool(episode.turns) and not any(t.reply.strip() or t.cut_off for t in episode.turns)


class _Journal:
    """A line for each finished episode, in the order of their ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[int, dict[str, Any]] = {}
        if not path.exists():
            return
        with path.open("rb+") as file:
            whole = 0
            for line in file:
                try:
                    number, entry = json.loads(line[: line.index(b"\n")])
                    self.entries[number] = {key: dict(entry[key]) for key in ("row", "transcript")}
                except (ValueError, TypeError, KeyError):  # torn, so played again
                    break
                whole += len(line)
            file.truncate(whole)

    def add(self, number: int, entry: dict[str, Any]) -> None:
        self.entries[number] = entry
        self.path.parent.mkdir(exist_ok=True)
        with self.path.open("a") as file:
            file.write(f"{json.dumps([number, entry])}\n")
