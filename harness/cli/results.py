"""Commands that make or read the results of several runs."""

import json
from pathlib import Path

import typer

from harness.cli.options import Json

app = typer.Typer()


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
