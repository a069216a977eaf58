"""Commands that look inside one run."""

import typer

app = typer.Typer()
