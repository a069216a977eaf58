"""`docs/configuration.md`, from the types of the settings."""

import tomllib
from pathlib import Path

from harness.cli.listing import setting_rows
from harness.core.plugins import installed
from harness.experiment.config import DERIVED, Config
from harness.experiment.study import StudySettings

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
INTRODUCTION = """\
<!-- Written by `python -m scripts.regenerate`. -->
# Configuration

Every setting, with its default before a [profile](running.md#settings) or a
[protocol](protocols.md) changes it.
`harness list NAME` prints one table, also a plug-in's, and `harness run --dry-run` a run's values.
"""


def page() -> str:
    rows = [row for row in setting_rows(Config) if row.key.partition(".")[0] not in DERIVED]
    tables = {"A run": [row for row in rows if "." not in row.key]}
    for row in (row for row in rows if "." in row.key):
        tables.setdefault(f"`{row.key.partition('.')[0]}`", []).append(row)
    described = {}
    for kind in ("method", "environment"):
        for name in PROJECT["entry-points"][f"harness.{kind}s"]:
            if settings := getattr(installed(kind)[name].load(), "settings_type", None):
                tables[f"`{name}`"] = list(setting_rows(settings, f"{name}."))
    tables["A study"] = list(setting_rows(StudySettings))
    return "\n".join([INTRODUCTION, *(section(*table, described) for table in tables.items())])


def section(title, rows, described) -> str:
    """A plug-in's setting that an earlier plug-in has too is only named."""
    lines, same = [], {}
    for key, default, allowed, meaning in rows:
        name = key.partition(".")[2]
        if (
            first := described.setdefault((name or key, default, allowed, meaning), title)
        ) != title:
            same.setdefault(first, []).append(f"`{name}`")
            continue
        shown = default if default == "unset" else f"`{default}`"
        lines.append(f"| `{key}` | {shown} | {allowed} | {meaning} |")
    header = ["| Setting | Default | Allowed | Meaning |", "|---|---|---|---|"]
    notes = [f"As for {first}: {', '.join(names)}.\n" for first, names in same.items()]
    return "\n".join([f"## {title}\n", *notes, *([*header, *lines, ""] if lines else [])])
