"""Arguments in, one library call, output out. Heavy imports wait until a command needs them."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from harness.core.errors import HarnessError
from harness.core.run_folder import RunFolder

app = typer.Typer(
    help="Train, evaluate and compare agent-RL methods under one protocol.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Env = Annotated[str | None, typer.Option(help="alfworld_lite (the default) or alfworld.")]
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


@app.command("run")
def run_command(
    method: Annotated[
        str | None, typer.Option(help="explorer_zero, zero_rl, base, or FILE.py:ClassName.")
    ] = None,
    env: Env = None,
    profile: Profile = None,
    model: Model = None,
    seed: Seed = None,
    steps: Annotated[int | None, typer.Option(help="Optimizer steps, over all phases.")] = None,
    eval_tasks: EvalTasks = None,
    out: Out = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings.")] = None,
    assignments: Set = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the settings and stop.")
    ] = False,
) -> None:
    """Train a method, evaluate it against the base model, and write a report."""
    from harness.experiment.config import resolve

    flags = _flags(
        assignments,
        method=method,
        env=env,
        profile=profile,
        model=model,
        seed=seed,
        steps=steps,
        eval={"tasks": eval_tasks},
    )
    resolved = resolve(flags, config)
    if dry_run:
        print(resolved.model_dump_json(indent=2))
        return
    from harness.cli.summary import print_summary
    from harness.experiment.run import run

    print_summary(run(resolved, out))


@app.command("eval")
def eval_command(
    run_dir: Annotated[Path | None, typer.Argument(help="A finished run.")] = None,
    model: Model = None,
    env: Env = None,
    split: Annotated[str | None, typer.Option(help="The test split unless given.")] = None,
    profile: Profile = None,
    seed: Seed = None,
    eval_tasks: EvalTasks = None,
    out: Out = None,
    assignments: Set = None,
) -> None:
    """Score a run's final policy beside its base, or a model."""
    from harness.experiment.config import resolve, resolve_evaluation

    if (run_dir is None) == (model is None):
        raise HarnessError("Give either a run folder or --model.")
    flags = _flags(
        assignments,
        model=model,
        env=env,
        profile=profile,
        seed=seed,
        eval={"split": split, "tasks": eval_tasks},
    )
    trained = RunFolder(run_dir) if run_dir else None
    resolved = (
        resolve_evaluation(trained, flags) if trained else resolve(flags | {"method": "base"})
    )
    from harness.cli.summary import print_summary
    from harness.experiment.run import run

    print_summary(run(resolved, out, trained))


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
    from harness.experiment.config import environment_from

    play(environment_from(_flags(assignments, env=env)), task, as_json)


@app.command("pretrain")
def pretrain_command(
    out: Annotated[Path, typer.Option(help="A new folder for the model.")],
    env: Env = None,
    steps: Annotated[int, typer.Option(min=1)] = 3200,
    seed: int = 0,
    assignments: Set = None,
) -> None:
    """Make a nano model from scripted play of an environment's training tasks."""
    from harness.experiment.config import environment_from
    from harness.experiment.pretrain import pretrain

    pretrain(environment_from(_flags(assignments, env=env)), out, steps, seed)
    print(f"Model: {out}")


def _flags(assignments: list[str] | None, **named: object) -> dict[str, object]:
    from harness.experiment.layers import merge, parse_assignments

    return merge(parse_assignments(assignments or []), named)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app()
    except (HarnessError, OSError, UnicodeError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
