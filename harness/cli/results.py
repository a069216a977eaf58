"""Commands that make or read the results of several runs."""

from pathlib import Path
from typing import Annotated

import typer

from harness.cli.options import AllowCodeChange, Json, Out, Set
from harness.experiment import api
from harness.experiment.layers import parse_assignments
from harness.experiment.provenance import command_line
from harness.experiment.study import read_study

app = typer.Typer()
_EXIT_CODES = {"pass": 0, "regression": 1, "inconclusive": 3}

Methods = Annotated[
    list[str] | None, typer.Option("--method", help="Only this method; it may be repeated.")
]


@app.command("sweep")
def sweep_command(
    study: Annotated[Path, typer.Argument(help="A TOML file of methods, envs and seeds.")],
    out: Out = None,
    methods: Methods = None,
    assignments: Set = None,
    allow_code_change: AllowCodeChange = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print each cell's command and stop.")
    ] = False,
) -> None:
    """Run methods x environments x seeds, and report on them; exit 1 if a cell failed."""
    settings = parse_assignments(assignments)
    if dry_run:
        for cell in read_study(study, methods or (), settings).cells:
            print(command_line(cell.config.chosen))
        return
    result = api.sweep(
        study,
        out=out,
        methods=methods or (),
        settings=settings,
        allow_code_change=allow_code_change,
    )
    print(result)
    raise typer.Exit(int(bool(result.failed)))


@app.command("compare")
def compare_command(
    baseline: Path,
    candidate: Path,
    as_json: Json = False,
    methods: Methods = None,
    envs: Annotated[
        list[str] | None, typer.Option("--env", help="Only this environment; it may be repeated.")
    ] = None,
    false_alarms: Annotated[
        float, typer.Option(help="The chance of any alarm when nothing has changed.")
    ] = api.FALSE_ALARMS,
    out: Annotated[
        Path | None, typer.Option(help="Also write compare.md and compare.json here.")
    ] = None,
) -> None:
    """Gate runs, sweeps or score files against a baseline; exit 1 on a regression, 3 if unsure."""
    from harness.reporting import gate

    result = api.compare(
        baseline, candidate, methods=methods or (), envs=envs or (), false_alarms=false_alarms
    )
    if out:
        gate.write_verdict(result, out)
    print(gate.as_json(result) if as_json else gate.as_markdown(result), end="")
    raise typer.Exit(_EXIT_CODES[result.verdict])


@app.command("report")
def report_command(
    sources: Annotated[list[Path], typer.Argument(help="Runs, folders of runs, or score files.")],
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    title: str | None = None,
    compact: Annotated[
        bool, typer.Option("--compact", help="Only Markdown, PNG and CSV, as for a repository.")
    ] = False,
) -> None:
    """Write a page, Markdown, LaTeX tables, figures and the CSV behind each."""
    print(f"Report: {api.report(*sources, out=out, title=title, compact=compact)}")


@app.command("leaderboard")
def leaderboard_command(
    sources: Annotated[list[Path] | None, typer.Argument(help="Runs, or folders of runs.")] = None,
    out: Annotated[Path, typer.Option(help="The leaderboard's folder.")] = Path("leaderboards"),
    replace: Annotated[
        bool, typer.Option("--replace", help="Drop these methods' earlier runs in the same table.")
    ] = False,
) -> None:
    """Add runs to a leaderboard, and write its tables."""
    print(f"Leaderboard: {api.leaderboard(*sources or (), out=out, replace=replace)}")
