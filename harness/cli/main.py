"""Arguments in, one library call, output out. Heavy imports wait until a command needs them."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from harness.core.errors import HarnessError
from harness.experiment import api
from harness.experiment.config import environment_from, resolve
from harness.experiment.layers import parse_assignments

app = typer.Typer(
    help="Train, evaluate and compare agent-RL methods under one protocol.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Env = Annotated[str | None, typer.Option(help="A name from `list`, or FILE.py:ClassName.")]
Model = Annotated[str | None, typer.Option(help="nano, a folder, or a Hugging Face name.")]
Profile = Annotated[str | None, typer.Option(help="The defaults to start from: cpu.")]
Seed = Annotated[int | None, typer.Option(help="0 unless given.")]
EvalTasks = Annotated[int | None, typer.Option(help="Evaluate a fixed subset of this size.")]
Out = Annotated[Path | None, typer.Option(help="The folder to write; the same command resumes it.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="One setting, such as agent.max_turns=30."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Endpoint = Annotated[
    str | None, typer.Option(help="An OpenAI-compatible URL; its key is in OPENAI_API_KEY.")
]
RunDir = Annotated[Path | None, typer.Argument(help="A finished run.")]


@app.command("run")
def run_command(
    method: Annotated[
        str | None,
        typer.Option(help="NAME, NAME:VARIANT, FILE.py:ClassName, or stages as A+B. See `list`."),
    ] = None,
    env: Env = None,
    profile: Profile = None,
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
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings.")] = None,
    assignments: Set = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the settings and stop.")
    ] = False,
) -> None:
    """Train a method, evaluate it against the base model, and write a report."""
    flags = api.flags(
        parse_assignments(assignments),
        method=method,
        env=env,
        profile=profile,
        model=model,
        start_from=start_from,
        seed=seed,
        steps=steps,
        budget={"tokens": token_budget, "seconds": time_budget},
        eval={"tasks": eval_tasks},
    )
    resolved = resolve(flags, config)
    if dry_run:
        print(resolved.model_dump_json(indent=2))
        return
    result = api.execute(resolved, out)
    print(result)
    for warning in result.warnings:
        print(f"Warning: {warning}", file=sys.stderr)


@app.command("eval")
def eval_command(
    run_dir: RunDir = None,
    model: Model = None,
    endpoint: Endpoint = None,
    env: Env = None,
    split: Annotated[str | None, typer.Option(help="The test split unless given.")] = None,
    profile: Profile = None,
    seed: Seed = None,
    eval_tasks: EvalTasks = None,
    out: Out = None,
    assignments: Set = None,
) -> None:
    """Score a run's final policy beside its base, a model, or a model behind an endpoint."""
    result = api.evaluate(
        run_dir,
        model=model,
        endpoint=endpoint,
        env=env,
        split=split,
        profile=profile,
        seed=seed,
        eval_tasks=eval_tasks,
        out=out,
        settings=parse_assignments(assignments),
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
    seed: Seed = None,
    assignments: Set = None,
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
        seed=seed,
        settings=parse_assignments(assignments),
    )
    print(collection)


@app.command("list")
def list_command(
    name: Annotated[
        str | None, typer.Argument(help="A method, an environment, or a table such as learner.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show the methods, variants, environments and profiles, or the settings of one."""
    from harness.cli.listing import show

    show(name, as_json)


@app.command("compare")
def compare_command(baseline: Path, candidate: Path, as_json: Json = False) -> None:
    """Compare two run folders or score files; exit 1 on a regression."""
    from harness.evaluation.scores import read_scores
    from harness.evaluation.statistics import paired_difference, success_rate

    first, second = read_scores(baseline), read_scores(candidate)
    result = paired_difference(first, second)
    before, after = success_rate(first.success), success_rate(second.success)
    if as_json:
        rates = {"baseline": before.mean, "candidate": after.mean, "tasks": len(first.tasks)}
        print(json.dumps(result._asdict() | {"regression": result.regression} | rates))
    else:
        print(f"Success (%) on {len(first.tasks)} tasks of {first.env} {first.split}")
        print(f"  baseline   {before}  {first.method}\n  candidate  {after}  {second.method}")
        print(f"Difference: {result}, paired by task; it does not cover other training seeds.")
        print("Regression." if result.regression else "No regression.")
    raise typer.Exit(int(result.regression))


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

    play(environment_from(api.flags(parse_assignments(assignments), env=env)), task, as_json)


@app.command("pretrain")
def pretrain_command(
    out: Annotated[Path, typer.Option(help="A new folder for the model.")],
    env: Env = None,
    steps: Annotated[int, typer.Option(min=1)] = 3200,
    seed: int = 0,
    assignments: Set = None,
) -> None:
    """Make a nano model from scripted play of an environment's training tasks."""
    from harness.experiment.pretrain import pretrain

    pretrain(environment_from(api.flags(parse_assignments(assignments), env=env)), out, steps, seed)
    print(f"Model: {out}")


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app()
    except (HarnessError, OSError, UnicodeError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
