"""Some of the tasks that a proposer made."""

from collections.abc import Iterator, Mapping
from typing import Any

from harness.core.run_folder import RunFolder
from harness.reporting.report.document import Block, Exhibit
from harness.reporting.report.study import Study
from harness.reporting.table import Column, Table

_PER_STEP = 4
_TITLES = ("Step", "Task", "Final checkpoint", "Subtasks", "Verdict")


def examples(study: Study) -> Iterator[Block]:
    """From one run, which must say that its environment's text may be shown."""
    for method in sorted(study.methods, key=lambda name: name != "explorer_zero"):
        for run in study.runs[method][:1]:
            if run.manifest.get("confidential") is False and (rows := _evenly_spaced(run.folder)):
                yield Exhibit(
                    "proposals",
                    f"Evenly spaced proposals from the first, middle and last step of {method}'s "
                    "first seed, whatever their quality.",
                    Table([Column(title, numeric=title == "Step") for title in _TITLES], rows),
                    [dict(zip(_TITLES, row, strict=True)) for row in rows],
                )
                return


def _evenly_spaced(folder: RunFolder) -> list[list[str]]:
    labels = folder.record_labels("proposals")
    rows = []
    for label in sorted({labels[0], labels[len(labels) // 2], labels[-1]}) if labels else ():
        records = folder.read_records("proposals", label)
        spaced = records[:: max(1, len(records) // _PER_STEP)][:_PER_STEP]
        rows += [[label.lstrip("0"), *_cells(record)] for record in spaced]
    return rows


def _cells(proposal: Mapping[str, Any]) -> list[str]:
    verdict = "accepted"
    if proposal["rejection"]:
        verdict = f"rejected: {proposal['rejection']}".replace("_", " ")
    elif proposal["solver_success"] is not None:
        verdict += f", solved {proposal['solver_success']:.0%}"
    subtasks = " / ".join(subtask["description"] for subtask in proposal["subtasks"])
    return [proposal["description"], "; ".join(proposal["checkpoint"]), subtasks, verdict]
