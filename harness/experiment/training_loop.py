"""Advances each stage's method step by step. A step counts once its checkpoint is in place."""

import asyncio
import json
import shutil
import time
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import ConfigDict, TypeAdapter, with_config

from harness.core.errors import HarnessError
from harness.core.files import atomic
from harness.core.run_folder import RunFolder
from harness.core.seeds import derive_seed
from harness.core.stored_forms import damaged
from harness.core.types import invalid_share
from harness.evaluation.protocol import grid, subset
from harness.experiment.budget import Budget, Spent
from harness.experiment.context import Position, StepContext
from harness.experiment.method import SOLVER, Method
from harness.experiment.metrics_log import MetricsLog
from harness.experiment.progress import progress
from harness.experiment.reuse import Donors, SharedStages
from harness.experiment.runtime import Runtime
from harness.experiment.symptoms import Watch
from harness.models.locate import weights_hash

_CHECKPOINTS = "step-" + "[0-9]" * 6
"""Not a copy that the user keeps beside them."""
STATE = "state.json"


@with_config(ConfigDict(extra="forbid"))
@dataclass
class _Saved:
    step: int = 0
    stage: int = 1
    stage_step: int = 0
    previous_stage: int | None = None
    """The last one before this that took a step."""
    last_row: dict[str, int | float] = field(default_factory=dict)
    """Of the metrics, with the cost so far."""
    method: dict[str, Any] = field(default_factory=dict)

    @property
    def spent(self) -> Spent:
        tokens, seconds = (self.last_row.get(f"cost/{name}", 0) for name in ("tokens", "seconds"))
        return {"steps": self.step, "tokens": tokens, "seconds": seconds}


class TrainingLoop:
    def __init__(self, runtime: Runtime, folder: RunFolder, donors: Donors) -> None:
        self._runtime = runtime
        self._config = config = runtime.config
        self._folder = folder
        self._budget = Budget.of(steps=config.steps, **config.budget.model_dump())
        self._saved, self._watch = _Saved(), Watch()
        start = config.start()
        self._origin = [weights_hash(start.adapter)] if start else []
        """Part of each seed, so that a stage does not repeat the draws of the one before."""
        if latest := max(folder.checkpoints.glob(_CHECKPOINTS), default=None):
            try:
                state = json.loads((latest / STATE).read_bytes())
                self._saved = TypeAdapter(_Saved).validate_python(state)
            except ValueError:
                raise damaged(latest / STATE, "it is not a checkpoint's state") from None
            self._restart()
            runtime.learner.load(latest)
        self._shared = None if latest else donors.give_stages()

    async def train(self) -> None:
        """Leaves the final policy in the run folder."""
        saved, config = self._saved, self._config
        by_steps = self._budget.bounds.keys() == {"steps"}
        total = config.steps if by_steps and config.steps else 100

        def done() -> int:
            return round(total * self._budget.progress(saved.spent))

        log = MetricsLog(self._folder, saved.step + 1 if saved.step else 0, saved.last_row)
        for row in self._skip(self._shared) if self._shared else ():
            log.add(row)
        title = "Training" if by_steps else "Training (% of budget)"
        with progress(title, total, done()) as advance:
            async for metrics in self._rows():
                saved.last_row = {"step": saved.step} | metrics
                log.add(saved.last_row)
                if saved.step:
                    self._checkpoint()
                    advance(_status(metrics), done())
        self._prune()
        self._export(self._folder.adapter)

    def _skip(self, shared: SharedStages) -> list[dict[str, float]]:
        """Stand at the end of the stages that another run has given."""
        saved, last = self._saved, shared.metrics[-1]
        saved.step = int(last["step"])
        saved.stage = saved.previous_stage = shared.last
        saved.last_row = last
        self._restart()
        return shared.metrics

    async def _rows(self) -> AsyncIterator[dict[str, float]]:
        saved, stages = self._saved, self._config.stages
        if not saved.step:
            yield await self._validation() if self._config.eval.curve_points else {}
        budgets = self._budget.divide([stage.share for stage in stages])
        for number, (stage, budget) in enumerate(zip(stages, budgets, strict=True), start=1):
            method = stage.build()
            while not budget.exhausted(saved.spent):
                if saved.stage != number:
                    self._begin_stage(number)
                passed = self._curve_points_passed(budget)
                await asyncio.sleep(0)  # Ctrl-C takes effect only where the task yields
                metrics = await self._step(method, budget)
                if self._curve_points_passed(budget) > passed:
                    metrics |= await self._validation()
                yield metrics | {"stage": number}

    def _begin_stage(self, number: int) -> None:
        """Only the solver is carried over: no other adapter, optimizer or state."""
        saved = self._saved
        if saved.stage_step:
            self._export(self._folder.stage(saved.stage))
            saved.previous_stage = saved.stage
        saved.stage, saved.stage_step, saved.method = number, 0, {}
        self._restart()

    def _restart(self) -> None:
        if self._saved.previous_stage:
            adapter = self._folder.stage(self._saved.previous_stage)
            self._runtime.learner.restart(adapter)
            self._origin = [weights_hash(adapter)]

    async def _step(self, method: Method, budget: Budget) -> dict[str, float]:
        saved, started = self._saved, time.monotonic()
        seed = derive_seed(self._config.seed, "step", saved.stage_step, *self._origin)
        position = Position(saved.stage_step, seed, budget, saved.spent)
        context = StepContext(self._runtime, position, saved.method, self._watch)
        await method.step(context)
        saved.step += 1
        saved.stage_step += 1
        # Through JSON at every step, so that a resumed method finds just what this one will.
        saved.method = json.loads(json.dumps(context.state))
        sampled = sum(len(episode.sampled) for _, episode in context.sampled)
        spent = {
            "cost/episodes": len(context.sampled),
            "cost/sampled_tokens": sampled,
            "cost/demonstration_tokens": context.demonstration_tokens,
            "cost/tokens": sampled + context.demonstration_tokens,
            "cost/seconds": time.monotonic() - started,
        }
        if not spent["cost/tokens"] and budget.bounds.keys() == {"tokens"}:
            raise HarnessError(f"Step {saved.step} cost no tokens, so the run needs --steps too.")
        saved.last_row = {name: saved.last_row.get(name, 0) + n for name, n in spent.items()}
        self._watch.see(context.symptoms)
        context.records["train"] += context.transcripts()
        for kind, records in context.records.items():
            self._folder.write_records(kind, f"{saved.step:06}", records)
        return context.metrics | saved.last_row

    def _curve_points_passed(self, stage: Budget) -> int:
        points = self._config.eval.curve_points
        return stage.phase([1] * points, self._saved.spent) if points else 0

    async def _validation(self) -> dict[str, float]:
        agent, settings = self._runtime.agent, self._config.eval
        size = min(settings.curve_tasks, settings.tasks or settings.curve_tasks)
        tasks = subset(agent.env.tasks(agent.env.splits.validation), size)
        policy = self._runtime.policy(SOLVER, evaluating=True)
        episodes = await agent.run_all(*grid(tasks, 1, self._config.seed), policy)
        return {
            "validation/success": fmean(episode.success for episode in episodes),
            "invalid_actions/validation": invalid_share(episodes),
        }

    def _export(self, destination: Path) -> None:
        """Replaces what an interrupted attempt left: no checkpoint depends on that yet."""
        self._runtime.adapters.add(SOLVER)
        with atomic(destination) as path:
            self._runtime.adapters.save(SOLVER, path)
            shutil.rmtree(destination, ignore_errors=True)

    def _checkpoint(self) -> None:
        with atomic(self._folder.checkpoints / f"step-{self._saved.step:06}") as path:
            path.mkdir()
            self._runtime.learner.save(path)
            (path / STATE).write_text(json.dumps(asdict(self._saved)))
        self._prune()

    def _prune(self) -> None:
        for path in sorted(self._folder.checkpoints.glob(_CHECKPOINTS))[:-1]:
            shutil.rmtree(path)


def _status(metrics: dict[str, float]) -> str:
    return ", ".join(
        f"{adapter} {name.replace('_', '-')} {value:.2f}"
        for key, value in metrics.items()
        for name, _, adapter in [key.partition("/")]
        if name in ("reward", "cross_entropy")
    )
