"""Arguments in, one library call, output out. Heavy imports wait until a command needs them."""

import asyncio
import json
import signal
import sys
from pathlib import Path
from types import FrameType
from typing import Annotated

import typer

from harness.cli import inspection, results
from harness.cli.options import (
    AllowCodeChange,
    EachOptionOnce,
    Endpoint,
    Env,
    EvalTasks,
    Json,
    Model,
    Out,
    Profile,
    Protocol,
    RunDir,
    Seed,
    Set,
)
from harness.core.errors import HarnessError
from harness.envs.base import Environment, Finding
from harness.experiment import api
from harness.experiment.cells import end_with_sweep
from harness.experiment.config import environment_from, resolve
from harness.experiment.launch import lead
from harness.experiment.layers import parse_assignments
from harness.experiment.memory import SUITABLE_BYTES, estimate_memory, gpu_memory, require_fit
from harness.experiment.provenance import command_line

app = typer.Typer(
    help="Train, evaluate and compare agent-RL methods under one protocol.",
    cls=EachOptionOnce,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(results.app)
app.add_typer(inspection.app)


@app.command("run")
def run_command(
    method: Annotated[
        str | None,
        typer.Option(help="NAME, NAME:VARIANT, FILE.py:ClassName, or stages as A+B. See `list`."),
    ] = None,
    env: Env = None,
    profile: Profile = None,
    protocol: Protocol = None,
    model: Model = None,
    start_from: Annotated[
        Path | None, typer.Option(help="A finished run or an adapter, to train further.")
    ] = None,
    seed: Seed = None,
    steps: Annotated[int | None, typer.Option(help="Optimizer steps, over all stages.")] = None,
    token_budget: Annotated[
        int | None, typer.Option(help="Stop at this many sampled and demonstration tokens.")
    ] = None,
    time_budget: Annotated[
        float | None, typer.Option(help="Stop after this many seconds of training.")
    ] = None,
    eval_tasks: EvalTasks = None,
    out: Out = None,
    reuse: Annotated[
        Path | None, typer.Option(help="A folder of runs to take identical first stages from.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings.")] = None,
    assignments: Set = None,
    allow_code_change: AllowCodeChange = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the settings and a memory estimate, and stop.")
    ] = False,
) -> None:
    """Train a method, evaluate it against the base model, and write a report."""
    flags = api.flags(
        parse_assignments(assignments),
        method=method,
        env=env,
        profile=profile,
        protocol=protocol,
        model=model,
        start_from=start_from,
        seed=seed,
        steps=steps,
        budget={"tokens": token_budget, "seconds": time_budget},
        eval={"tasks": eval_tasks},
    )
    resolved = resolve(flags, config)
    if dry_run:
        memory = estimate_memory(resolved, resolved.ranks, gpu_memory())
        require_fit(resolved, memory)
        plan = resolved.model_dump(mode="json") | {"memory_gib": memory and memory._asdict()}
        print(json.dumps(plan, indent=2))
        return
    result = api.execute(resolved, out, None, reuse, allow_code_change)
    print(result)
    for warning in result.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    if resolved.device == "cpu" and (gpu_memory() or 0) >= SUITABLE_BYTES:
        paper = command_line({"method": resolved.method, "profile": "h100"})
        print(f"This machine's GPU suits the papers' scale, which takes far longer: {paper}")


@app.command("eval")
def eval_command(
    run_dir: RunDir = None,
    model: Model = None,
    endpoint: Endpoint = None,
    env: Env = None,
    split: Annotated[str | None, typer.Option(help="The test split unless given.")] = None,
    profile: Profile = None,
    protocol: Protocol = None,
    seed: Seed = None,
    eval_tasks: EvalTasks = None,
    out: Out = None,
    assignments: Set = None,
    allow_code_change: AllowCodeChange = False,
) -> None:
    """Score a run's final policy beside its base, a model, or a model behind an endpoint."""
    result = api.evaluate(
        run_dir,
        model=model,
        endpoint=endpoint,
        env=env,
        split=split,
        profile=profile,
        protocol=protocol,
        seed=seed,
        eval_tasks=eval_tasks,
        out=out,
        settings=parse_assignments(assignments),
        allow_code_change=allow_code_change,
    )
    print(result)


@app.command("collect")
def collect_command(
    out: Annotated[Path, typer.Option(help="A folder for actions.jsonl and demonstrations.jsonl.")],
    run_dir: RunDir = None,
    model: Model = None,
    endpoint: Endpoint = None,
    env: Env = None,
    tasks: Annotated[int | None, typer.Option(help="All training tasks unless given.")] = None,
    attempts: Annotated[int, typer.Option(help="A model's tries at each task.")] = 8,
    profile: Profile = None,
    protocol: Protocol = None,
    seed: Seed = None,
    assignments: Set = None,
    allow_code_change: AllowCodeChange = False,
) -> None:
    """Keep winning episodes of a run, a model, an endpoint or else the scripted demonstrator."""
    collection = api.collect(
        run_dir,
        out=out,
        model=model,
        endpoint=endpoint,
        env=env,
        tasks=tasks,
        attempts=attempts,
        profile=profile,
        protocol=protocol,
        seed=seed,
        settings=parse_assignments(assignments),
        allow_code_change=allow_code_change,
    )
    print(collection)


@app.command("list")
def list_command(
    name: Annotated[
        str | None, typer.Argument(help="A method, an environment, or a table such as learner.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show the methods, variants, environments, protocols and profiles, or the settings of one."""
    from harness.cli.listing import show

    show(name, as_json)


@app.command("play")
def play_command(
    env: Env = None,
    task: Annotated[
        str | None, typer.Option(help="The first validation task unless given.")
    ] = None,
    assignments: Set = None,
    as_json: Json = False,
) -> None:
    """Play one task, with actions from standard input, one a line."""
    from harness.cli.play import play

    with _environment(env, assignments) as world:
        play(world, task, as_json)


@app.command("pretrain")
def pretrain_command(
    out: Annotated[Path, typer.Option(help="A new folder for the model.")],
    env: Env = None,
    steps: Annotated[int | None, typer.Option(min=1, help="As for the environment's own.")] = None,
    seed: int = 0,
    assignments: Set = None,
) -> None:
    """Make a nano model from scripted play of an environment's training tasks."""
    from harness.experiment.pretrain import pretrain

    with _environment(env, assignments, for_nano=True) as world:
        asyncio.run(pretrain(world, out, steps or world.nano.steps, seed))
    print(f"Model: {out}")


@app.command("data")
def data_command(
    env: str,
    nano: Annotated[bool, typer.Option(help="Also make its nano, if none is bundled.")] = True,
    references: Annotated[
        bool,
        typer.Option("--references", help="Also find every training task's reference actions."),
    ] = False,
    assignments: Set = None,
) -> None:
    """Fetch or build an environment ahead of time, and verify it."""
    from harness.experiment.readiness import prepare

    with _environment(env, assignments) as world:
        sizes = asyncio.run(prepare(world, with_nano=nano, with_references=references))
    print(f"{env} is ready: {', '.join(f'{size} {split}' for split, size in sizes.items())} tasks.")


@app.command("doctor")
def doctor_command() -> None:
    """Say what is ready, and how to mend the rest."""
    from harness.experiment.readiness import diagnose

    for title, findings in diagnose().items():
        print(title)
        for finding in findings:
            _show(finding, "not ready")


@app.command("check")
def check_command(
    env: str,
    tasks: Annotated[int, typer.Option(min=1, help="How many training tasks to play.")] = 6,
    assignments: Set = None,
) -> None:
    """Run the conformance suite on an environment; exit 1 if it fails."""
    from harness.envs.conformance import check

    async def passes(world: Environment) -> bool:
        return all([_show(finding, "FAILED") async for finding in check(world, tasks)])

    with _environment(env, assignments) as world:
        raise typer.Exit(int(not asyncio.run(passes(world))))


def _environment(
    name: str | None, assignments: list[str] | None, *, for_nano: bool = False
) -> Environment:
    return environment_from(api.flags(parse_assignments(assignments), env=name), for_nano=for_nano)


def _show(finding: Finding, failure: str) -> bool:
    advice = f": {finding.advice}" if finding.advice and not finding.ok else ""
    print(
        f"  {'ok' if finding.ok else failure:{len(failure)}}  {finding.subject}{advice}", flush=True
    )
    return finding.ok


def _interrupt(number: int, frame: FrameType | None) -> None:
    """As Ctrl-C does, so that workers are stopped and temporary files removed."""
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(number, frame)


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    lead()
    signal.signal(signal.SIGTERM, _interrupt)
    end_with_sweep()
    try:
        app()
    except (HarnessError, OSError, UnicodeError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
