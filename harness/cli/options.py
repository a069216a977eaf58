"""Options that several commands take."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from harness.core.errors import HarnessError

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
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="One setting, such as agent.max_turns=30. KEY=none unsets it.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Endpoint = Annotated[
    str | None, typer.Option(help="An OpenAI-compatible URL; its key is in OPENAI_API_KEY.")
]
RunDir = Annotated[Path | None, typer.Argument(help="A finished run.")]
AllowCodeChange = Annotated[
    bool,
    typer.Option("--allow-code-change", help="Resume or keep a run that other code began."),
]


class EachOptionOnce(TyperGroup):
    """Of an option given twice, the parser would silently keep the last."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[Any, Any, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            own = command.context_class(command, ctx, name)
            *_, order = command.make_parser(own).parse_args(list(rest))
            for option, count in Counter(order).items():
                if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                    hint = " For several, write a study for `sweep`." * (name == "run")
                    raise HarnessError(
                        f"{option.opts[0]} is given {count} times, but takes one value.{hint}"
                    )
        return name, command, rest
