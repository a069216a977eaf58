"""Advances a method step by step. A step counts once its checkpoint is in place."""

import json
import os
import shutil
import time
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from harness.core.files import atomic
from harness.core.run_folder import RunFolder
from harness.evaluation.protocol import subset
from harness.experiment.context import StepContext
from harness.experiment.method import SOLVER, Method
from harness.experiment.progress import progress
from harness.experiment.runtime import Runtime

STATE = "state.json"


@dataclass
class _Saved:
    step: int = 0
    metrics_bytes: int = 0
    cost: dict[str, float] = field(default_factory=dict)
    method: dict[str, Any] = field(default_factory=dict)


class TrainingLoop:
    def __init__(self, runtime: Runtime, method: Method, folder: RunFolder) -> None:
        self._runtime = runtime
        self._method = method
        self._folder = folder
        self._saved = _Saved()
        if latest := max(folder.checkpoints.glob("step-*"), default=None):
            self._saved = _Saved(**json.loads((latest / STATE).read_bytes()))
            runtime.learner.load(latest)

    async def train(self) -> None:
        saved, config = self._saved, self._runtime.config
        points = config.eval.curve_points
        validated = {round(n * config.steps / points) for n in range(points + 1)} if points else ()
        first = saved.step + 1 if saved.step else 0
        with (
            self._folder.metrics.open("ab") as log,
            SummaryWriter(self._folder.tensorboard, purge_step=first) as board,
            progress("Training", config.steps, saved.step) as advance,
        ):
            log.truncate(saved.metrics_bytes)
            for step in range(first, config.steps + 1):
                metrics = await self._step() if step else {}
                if step in validated:
                    metrics["validation/success"] = await self._validate()
                for name, value in metrics.items():
                    board.add_scalar(name, value, step)
                board.flush()
                saved.metrics_bytes += log.write(
                    f"{json.dumps({'step': step} | metrics)}\n".encode()
                )
                log.flush()
                os.fsync(log.fileno())
                if step:
                    self._checkpoint()
                    advance(_rewards(metrics))

    async def _step(self) -> dict[str, float]:
        saved, started = self._saved, time.monotonic()
        context = StepContext(self._runtime, saved.step, saved.method)
        await self._method.step(context)
        saved.step += 1
        # Through JSON at every step, so that a resumed method finds just what this one will.
        saved.method = json.loads(json.dumps(context.state))
        spent = {
            "cost/episodes": len(context.sampled),
            "cost/sampled_tokens": sum(len(episode.sampled) for _, episode in context.sampled),
            "cost/seconds": time.monotonic() - started,
        }
        saved.cost = {name: saved.cost.get(name, 0) + amount for name, amount in spent.items()}
        context.records["train"] += context.transcripts()
        for kind, records in context.records.items():
            self._folder.write_records(kind, f"{saved.step:06}", records)
        return context.metrics | saved.cost

    async def _validate(self) -> float:
        env = self._runtime.agent.env
        tasks = subset(env.tasks(env.splits.validation), self._runtime.config.eval.tasks)
        return fmean(episode.success for episode in await self._runtime.evaluate(tasks, 1, SOLVER))

    def _checkpoint(self) -> None:
        older = list(self._folder.checkpoints.glob("step-*"))
        with atomic(self._folder.checkpoints / f"step-{self._saved.step:06}") as path:
            path.mkdir()
            self._runtime.learner.save(path)
            (path / STATE).write_text(json.dumps(asdict(self._saved)))
        for path in older:
            shutil.rmtree(path)


def _rewards(metrics: dict[str, float]) -> str:
    return ", ".join(
        f"{name.removeprefix('reward/')} reward {value:.2f}"
        for name, value in metrics.items()
        if name.startswith("reward/")
    )
