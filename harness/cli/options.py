"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Env = Annotated[str | None, typer.Option(help="A name from `list`, or FILE.py:ClassName.")]
Model = Annotated[str | None, typer.Option(help="nano, a folder, or a Hugging Face name.")]
Profile = Annotated[
    str | None, typer.Option(help="The defaults to start from: cpu, h100 or h100x8.")
]
Protocol = Annotated[
    str | None,
    typer.Option(
        help="How the agent is prompted, read and sampled: a name from `list`, or FILE.toml."
    ),
]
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
