"""What the `harness` command does, as functions. Heavy imports wait until one needs them."""

import asyncio
import os
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from harness.core.errors import HarnessError
from harness.core.plugins import register
from harness.core.run_folder import RunFolder
from harness.envs.base import Environment
from harness.experiment.config import Config, resolve, resolve_trained
from harness.experiment.launch import lead
from harness.experiment.layers import given, merge, nest
from harness.experiment.method import Method

if TYPE_CHECKING:
    from harness.evaluation.gate import Comparison
    from harness.experiment.collect import Collection
    from harness.experiment.result import Result
    from harness.experiment.retention import Retention
    from harness.experiment.sweep import Sweep

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")  # or `datasets` reports each load
# At its default of 300,000, a thread that waits for a busy core makes a run many times slower.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")
# Two caches keep a CPU kernel for each shape. At 1,024 each, they come to 0.6 GB in bfloat16.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
os.environ.setdefault("LRU_CACHE_CAPACITY", "256")
# The Hub's HTTP client fails on a timeout of over 24 days, which is how some say "never".
for _name in {"HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"} & os.environ.keys():
    if os.environ[_name].isdecimal():
        os.environ[_name] = str(min(int(os.environ[_name]), 2_000_000))

FALSE_ALARMS = 0.05
type Location = str | os.PathLike[str]
type Overrides = Mapping[str, object]
"""Settings by their keys, as in `{"learner.kl": 0.01}`."""


def run(
    method: str | type[Method] | None = None,
    *,
    env: str | type[Environment] | None = None,
    profile: str | None = None,
    protocol: Location | None = None,
    model: str | None = None,
    start_from: Location | None = None,
    seed: int | None = None,
    steps: int | None = None,
    eval_tasks: int | None = None,
    out: Location | None = None,
    reuse: Location | None = None,
    config: Location | None = None,
    settings: Overrides | None = None,
    allow_code_change: bool = False,
) -> "Result":
    """Train a method, evaluate it against the base model, and write a report."""
    lead()
    named = flags(
        settings,
        method=method,
        env=env,
        profile=profile,
        protocol=protocol and str(protocol),
        model=model,
        start_from=start_from,
        seed=seed,
        steps=steps,
        eval={"tasks": eval_tasks},
    )
    return execute(resolve(named, _path(config)), _path(out), None, _path(reuse), allow_code_change)


def evaluate(
    run: Location | None = None,
    *,
    model: str | None = None,
    endpoint: str | None = None,
    env: str | type[Environment] | None = None,
    split: str | None = None,
    profile: str | None = None,
    protocol: Location | None = None,
    seed: int | None = None,
    eval_tasks: int | None = None,
    out: Location | None = None,
    settings: Overrides | None = None,
    allow_code_change: bool = False,
) -> "Result":
    """Score a finished run beside its base, a model, or a model behind an endpoint."""
    lead()
    if run is None and model is None:
        raise HarnessError("Give a run folder, or --model.")
    scope = {"split": split, "tasks": eval_tasks}
    named = flags(
        settings,
        env=env,
        profile=profile,
        protocol=protocol and str(protocol),
        seed=seed,
        eval=scope,
    )
    within = Path(run).expanduser() / "evaluations" if run else None
    return execute(
        _player(run, model, endpoint, named), _path(out), within, None, allow_code_change
    )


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
    protocol: Location | None = None,
    seed: int | None = None,
    settings: Overrides | None = None,
    allow_code_change: bool = False,
) -> "Collection":
    """Keep winning episodes of a run, a model, an endpoint or else the scripted demonstrator."""
    from harness.experiment.collect import collect

    lead()
    named = flags(
        settings, env=env, profile=profile, protocol=protocol and str(protocol), seed=seed
    )
    config = _player(run, model, endpoint, named)
    scripted = run is None and not (model or "model" in named or config.start_from)
    with config.environment() as world:
        folder = Path(out).expanduser()
        return _wait(
            collect(
                config,
                world,
                folder,
                tasks,
                attempts,
                scripted=scripted,
                allow_code_change=allow_code_change,
            )
        )


def retention(
    run: Location, *, tasks: Sequence[str] = (), limit: int | None = None, device: str | None = None
) -> "Retention":
    """Test a run's base and adapter on GPQA, TruthfulQA and IFEval, or on other lm-eval tasks."""
    from harness.experiment.retention import retention

    return retention(RunFolder(_path(run)), tasks, limit, device)


def sweep(
    study: Location,
    *,
    out: Location | None = None,
    methods: Sequence[str] = (),
    settings: Overrides | None = None,
    allow_code_change: bool = False,
) -> "Sweep":
    """Run a study's methods x environments x seeds, or resume them, and write its report."""
    from harness.experiment.study import read_study
    from harness.experiment.sweep import sweep

    lead()
    cells = read_study(_path(study), methods, flags(settings))
    return _wait(sweep(cells, _path(out) or Path("runs", Path(study).stem), allow_code_change))


def compare(
    baseline: Location,
    candidate: Location,
    *,
    methods: Sequence[str] = (),
    envs: Sequence[str] = (),
    false_alarms: float = FALSE_ALARMS,
) -> "Comparison":
    """Gate runs, sweeps or score files against a baseline. Figures are in points."""
    from harness.evaluation.gate import compare

    return compare(_path(baseline), _path(candidate), methods, envs, false_alarms)


def report(
    *sources: Location, out: Location, title: str | None = None, compact: bool = False
) -> Path:
    """Write the report on runs, folders of runs and score files; gives the file to open."""
    from harness.reporting.report import write_report

    paths = [_path(source) for source in sources]
    return write_report(paths, _path(out), title=title, form="compact" if compact else "full")


def leaderboard(*sources: Location, out: Location = "leaderboards", replace: bool = False) -> Path:
    """Add runs to a leaderboard, and write its tables; gives their page."""
    from harness.reporting.leaderboard import update_leaderboard

    return update_leaderboard([_path(source) for source in sources], _path(out), replace=replace)


def flags(settings: Overrides | None, **named: object) -> dict[str, Any]:
    """One layer, in which named arguments beat settings. Only in those does None unset."""
    arguments = {k: register(v) if isinstance(v, type) else v for k, v in named.items()}
    return merge(nest((settings or {}).items()), given(arguments))


def execute(
    config: Config,
    out: Path | None,
    within: Path | None = None,
    reuse: Path | None = None,
    allow_code_change: bool = False,
) -> "Result":
    from harness.experiment.result import read_result
    from harness.experiment.run import run

    return read_result(_wait(run(config, out, within, reuse, allow_code_change)))


def _player(
    run: Location | None, model: str | None, endpoint: str | None, named: dict[str, Any]
) -> Config:
    if run is None:
        return resolve(
            merge(named, given({"method": "base", "model": model, "endpoint": {"url": endpoint}}))
        )
    if model or endpoint:
        raise HarnessError("Give either a run folder or --model.")
    return resolve_trained(RunFolder(Path(run).expanduser()), named)


@overload
def _path(location: Location) -> Path: ...
@overload
def _path(location: None) -> None: ...
def _path(location: Location | None) -> Path | None:
    return None if location is None else Path(location).expanduser()


def _wait[T](work: Coroutine[Any, Any, T]) -> T:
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
