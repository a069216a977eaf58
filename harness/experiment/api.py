"""What the `harness` command does, as functions. Heavy imports wait until one needs them."""

import asyncio
import os
from collections.abc import Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from harness.core.errors import HarnessError
from harness.core.plugins import register
from harness.core.run_folder import RunFolder
from harness.envs.base import Environment
from harness.experiment.config import Config, resolve, resolve_trained
from harness.experiment.layers import merge, nest
from harness.experiment.method import Method

if TYPE_CHECKING:
    from harness.evaluation.statistics import Difference
    from harness.experiment.collect import Collection
    from harness.experiment.result import Result

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

T = TypeVar("T")
Location: TypeAlias = str | os.PathLike[str]
Overrides: TypeAlias = Mapping[str, object]
"""Settings by their keys, as in `{"learner.kl": 0.01}`."""


def run(
    method: str | type[Method] | None = None,
    *,
    env: str | type[Environment] | None = None,
    profile: str | None = None,
    model: str | None = None,
    start_from: Location | None = None,
    seed: int | None = None,
    steps: int | None = None,
    eval_tasks: int | None = None,
    out: Location | None = None,
    config: Location | None = None,
    settings: Overrides | None = None,
) -> "Result":
    """Train a method, evaluate it against the base model, and write a report."""
    named = flags(
        settings,
        method=method,
        env=env,
        profile=profile,
        model=model,
        start_from=start_from,
        seed=seed,
        steps=steps,
        eval={"tasks": eval_tasks},
    )
    return execute(resolve(named, _path(config)), _path(out))


def evaluate(
    run: Location | None = None,
    *,
    model: str | None = None,
    endpoint: str | None = None,
    env: str | type[Environment] | None = None,
    split: str | None = None,
    profile: str | None = None,
    seed: int | None = None,
    eval_tasks: int | None = None,
    out: Location | None = None,
    settings: Overrides | None = None,
) -> "Result":
    """Score a finished run beside its base, a model, or a model behind an endpoint."""
    if run is None and model is None:
        raise HarnessError("Give a run folder, or --model.")
    scope = {"split": split, "tasks": eval_tasks}
    named = flags(settings, env=env, profile=profile, seed=seed, eval=scope)
    within = Path(run).expanduser() / "evaluations" if run else None
    return execute(_player(run, model, endpoint, named), _path(out), within)


def collect(
    run: Location | None = None,
    *,
    out: Location,
    model: str | None = None,
    endpoint: str | None = None,
    env: str | type[Environment] | None = None,
    tasks: int | None = None,
    attempts: int = 8,
    profile: str | None = None,
    seed: int | None = None,
    settings: Overrides | None = None,
) -> "Collection":
    """Keep winning episodes of a run, a model, an endpoint or else the scripted demonstrator."""
    from harness.experiment.collect import collect

    named = flags(settings, env=env, profile=profile, seed=seed)
    config = _player(run, model, endpoint, named)
    scripted = run is None and not (model or "model" in named or config.start_from)
    with config.environment() as world:
        folder = Path(out).expanduser()
        return _wait(collect(config, world, folder, tasks, attempts, scripted=scripted))


def compare(baseline: Location, candidate: Location) -> "Difference":
    """The paired difference of two run folders or score files, in points."""
    from harness.evaluation.scores import read_scores
    from harness.evaluation.statistics import paired_difference

    return paired_difference(read_scores(Path(baseline)), read_scores(Path(candidate)))


def flags(settings: Overrides | None, **named: object) -> dict[str, Any]:
    """One layer, in which named arguments beat settings."""
    given = {k: register(v) if isinstance(v, type) else v for k, v in named.items()}
    return merge(nest((settings or {}).items()), given)


def execute(config: Config, out: Path | None, within: Path | None = None) -> "Result":
    from harness.experiment.result import read_result
    from harness.experiment.run import run

    return read_result(_wait(run(config, out, within)))


def _player(
    run: Location | None, model: str | None, endpoint: str | None, named: dict[str, Any]
) -> Config:
    if run is None:
        return resolve(
            merge(named, {"method": "base", "model": model, "endpoint": {"url": endpoint}})
        )
    if model or endpoint:
        raise HarnessError("Give either a run folder or --model.")
    return resolve_trained(RunFolder(Path(run).expanduser()), named)


def _path(location: Location | None) -> Path | None:
    return None if location is None else Path(location).expanduser()


def _wait(work: Coroutine[Any, Any, T]) -> T:
    """A notebook's thread already runs an event loop, so there the work gets one of its own."""
    if asyncio._get_running_loop() is None:
        return asyncio.run(work)
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    with closing(loop), ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:  # an interrupt stops the work too
            loop.call_soon_threadsafe(task.cancel)
