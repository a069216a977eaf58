"""What was measured, on what, at what cost, and how to do it again."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.core.stored_run import flatten
from harness.reporting.paths import portable_command, without_folders
from harness.reporting.published import NOTE, published, published_table
from harness.reporting.report.document import Block, Exhibit, Listing, counted
from harness.reporting.report.study import Study
from harness.reporting.table import Column, Table

_NANO = (
    "nano was pretrained on scripted play: its scores are evidence about the machinery, "
    "not about large models."
)
_LITE = "These are worlds that the project generates, not the official benchmark's."


def setting(study: Study) -> Iterator[Block]:
    tasks = counted(len(study.tasks), "task")
    if study.subset_of:
        tasks = f"a subset of {len(study.tasks):,} of the split's {study.subset_of:,} tasks"
    if study.unit == "scenario":
        tasks += f" in {counted(len({task.scenario for task in study.tasks}), 'scenario')}"
    samples = sorted({scores.success.shape[2] for scores in study.scores.values()})
    each = " or ".join([*map(str, samples[:-1]), counted(samples[-1], "sample")])
    weights = f" (weights {study.weights[:12]})" * bool(study.weights)
    notes = [
        f"Scored on {tasks}, with {each} of each.",
        f"The model is {study.model}{weights}." if study.model else "The model is not recorded.",
        _scoring(study.protocol),
        _NANO * (study.model == "nano"),
        _LITE * study.env.endswith("_lite"),
    ]
    yield " ".join(filter(None, notes))


def _scoring(protocol: str) -> str:
    if not (stated := re.search(r"\bscoring=(?:match|judge:(\S+))", protocol)):
        return ""
    return f"Answers are scored by {f'a judge, {stated[1]}' if stated[1] else 'normalised match'}."


def published_figures(study: Study) -> Iterator[Block]:
    if figures := published(study.env):
        records = [{"origin": "published", **figure._asdict()} for figure in figures]
        yield Exhibit("published", NOTE, published_table(figures), records)


def reproduction(study: Study) -> Iterator[Block]:
    protocol = ", ".join(filter(None, [study.protocol_name, study.protocol]))
    yield f"Protocol: {protocol or 'not recorded'}."
    rows, records = [], []
    for method, runs in study.runs.items():
        if runs and (cost := study.cost(method)):
            made = {
                "method": method,
                "seeds": ", ".join(study.scores[method].seeds),
                "code": ", ".join(sorted({run.code for run in runs})),
            }
            rows.append([*made.values(), *(f"{amount:,.0f}" for amount in cost)])
            records.append({**made, **cost._asdict()})
    if not rows:
        return
    columns = [
        *(Column(title, numeric=False) for title in ("Method", "Seeds", "Code")),
        *map(Column, ("Steps", "Episodes", "Sampled tokens", "Imitated tokens", "Seconds")),
    ]
    caption = (
        "The cost of training, as a mean over seeds, with that of any run that a method started "
        "from. Evaluation is not counted. Code is the harness's commit, or the hash of its source."
    )
    yield Exhibit("cost", caption, Table(columns, rows), records)
    if commands := [
        portable_command(command) for run in study.all_runs for command in run.commands
    ]:
        yield "These commands make the runs again. An absolute path is cut to its last part."
        yield Listing(list(dict.fromkeys(commands)))
    if silent := sum(not run.commands for run in study.all_runs):
        yield f"{counted(silent, 'run')} recorded no command."
    for method, runs in study.runs.items():
        for run in runs[:1]:
            settings = flatten(run.manifest["config"])
            lines = [
                f"{key} = {without_folders(json.dumps(value, ensure_ascii=False))}"
                for key, value in settings.items()
                if not key.startswith("prompts.")  # they may quote what is not ours to publish
            ]
            yield Listing(lines, f"Configuration of {method}, as resolved for its first seed")


def sources(given: Sequence[Path], unfinished: Sequence[Path]) -> Iterator[Block]:
    roots = [source.expanduser() for source in given]
    yield "This report is made by:"
    yield Listing([shlex.join(["harness", "report", *map(_name, roots), "--out", "DIR"])])
    if unfinished:
        yield f"Left out as unfinished ({counted(len(unfinished), 'run')}):"
        within = [(next(filter(path.is_relative_to, roots)), path) for path in unfinished]
        yield Listing([str(_name(root) / path.relative_to(root)) for root, path in within])


def _name(path: Path) -> str:
    return path.absolute().name
