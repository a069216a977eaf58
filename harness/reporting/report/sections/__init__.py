"""The order of a report. Each section yields its blocks, and is left out if it has none."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from harness.core.errors import HarnessError
from harness.evaluation.results import Results
from harness.evaluation.scores import BASE
from harness.reporting.report.document import Block, Chart, Document, Exhibit, Section, counted
from harness.reporting.report.labels import legible_groups, numbered
from harness.reporting.report.sections import (
    breakdowns,
    claims,
    collapse,
    comparisons,
    proposals,
    provenance,
    retention,
    scores,
    training,
)
from harness.reporting.report.study import Study
from harness.reporting.report.styles import method_styles

_MOST_FIGURES = 150
"""Drawing takes most of the time, and nobody reads more."""
_Sections = dict[str, Callable[[Study], Iterable[Block]]]
_RESULTS: _Sections = {
    "Main results": scores.main_results,
    "Paired differences": comparisons.differences,
    "Ablations": comparisons.ablations,
    "Self-play or SFT, followed by RL": comparisons.chains,
    "Retention of general ability": retention.changes,
    "The papers' claims": claims.verdicts,
    "Learning curves": training.learning_curves,
    "Task types": breakdowns.task_types,
    "Task complexity": breakdowns.complexity,
    "Gains by app": breakdowns.apps,
    "Turn budget": breakdowns.turn_budget,
}
_OF_ONE_RUN: _Sections = {"Logged metrics": training.every_metric}
_OF_MANY_RUNS: _Sections = {
    "Proposer dynamics": training.proposer,
    "Task composition": training.composition,
    "Learning signal": training.signal,
    "Guidance": training.guidance,
}
_CLOSING: _Sections = {
    "Collapse": collapse.predictions,
    "Proposed tasks": proposals.examples,
    "Published figures, not measured here": provenance.published_figures,
    "Protocol, cost and commands": provenance.reproduction,
}


def outline(results: Results, sources: Sequence[Path], title: str | None) -> Document:
    if not results.boards:
        raise HarnessError("A report needs at least one run, sweep or score file.")
    studies = _titled([Study(board) for board in results.boards])
    runs = [run for study in studies.values() for run in study.all_runs]
    parts = _RESULTS | (_OF_ONE_RUN if len(runs) == 1 else _OF_MANY_RUNS) | _CLOSING
    bodies = [
        [Section(heading, 1, list(provenance.setting(study))), *_sections(study, parts, prefix)]
        for (heading, study), prefix in zip(
            studies.items(), _prefixes(studies.values()), strict=True
        )
    ]
    if len(bodies) > 1 and sum(len(_charts(body)) for body in bodies) > _MOST_FIGURES:
        bodies = [_with_fewer_charts(body, max(1, _MOST_FIGURES // len(bodies))) for body in bodies]
    sections = [
        Section("Overview", 1, list(scores.overview(studies)) if len(studies) > 1 else []),
        *(section for body in bodies for section in body),
        Section("Sources", 1, list(provenance.sources(sources, results.unfinished))),
    ]
    return Document(
        title or _default_title(list(studies.values())),
        [section for section in sections if section.blocks],
        method_styles(name for study in studies.values() for name in study.methods),
    )


def _sections(study: Study, parts: _Sections, prefix: str) -> Iterator[Section]:
    for name, section in parts.items():
        blocks = (part for block in section(study) for part in _legible(block))
        if section is not provenance.published_figures:  # those have protocols of their own
            blocks = (_with_protocol(block, study) for block in blocks)
        yield Section(name, 2, [_filed(block, prefix) for block in blocks])


def _with_protocol(block: Block, study: Study) -> Block:
    if isinstance(block, Exhibit):
        return replace(block, caption=f"{block.caption} Protocol: {study.protocol_label}.")
    return block


def _default_title(studies: Sequence[Study]) -> str:
    trained = [name for name in studies[0].methods if name != BASE] or [BASE]
    return f"{trained[0]} on {studies[0].env}" if len(studies) == len(trained) == 1 else "Results"


def _charts(body: Sequence[Section]) -> list[str]:
    return [block.name for part in body for block in part.blocks if isinstance(block, Chart)]


def _with_fewer_charts(body: list[Section], most: int) -> list[Section]:
    if not (dropped := _charts(body)[most:]):
        return body
    note = (
        f"With so many settings in one report, this one lacks {counted(len(dropped), 'figure')}. "
        "A report on its runs alone has them all."
    )
    return [body[0]._replace(blocks=[*body[0].blocks, note])] + [
        part._replace(
            blocks=[b for b in part.blocks if not (isinstance(b, Chart) and b.name in dropped)]
        )
        for part in body[1:]
    ]


def _titled(studies: Sequence[Study]) -> dict[str, Study]:
    titles = [", ".join(filter(None, (s.env, s.scored_on, s.model))) for s in studies]
    if len({study.protocol_name for study in studies}) > 1:
        titles = [
            ", ".join(filter(None, (t, s.protocol_name)))
            for t, s in zip(titles, studies, strict=True)
        ]
    return dict(zip(_told_apart(titles, "{}, setting {}"), studies, strict=True))


def _prefixes(studies: Iterable[Study]) -> list[str]:
    """Of file names. Only a number follows a hyphen, so no two are the same."""
    slugs = (re.sub(r"[^a-z0-9]+", "_", f"{s.env} {s.split}")[:60].strip("_") for s in studies)
    return _told_apart([slug or "results" for slug in slugs], "{}-{}")


def _told_apart(names: Sequence[str], form: str) -> list[str]:
    total = Counter(names)
    return [
        form.format(name, names[: index + 1].count(name)) if total[name] > 1 else name
        for index, name in enumerate(names)
    ]


def _filed(block: Block, prefix: str) -> Block:
    if isinstance(block, Exhibit | Chart):
        return replace(block, name=f"{prefix}-{block.name}")
    return block


def _legible(block: Block) -> Iterator[Block]:
    """A chart loses its empty parts, and becomes several if it has too many methods."""
    if not isinstance(block, Chart):
        yield block
        return
    names = list({n: None for panel in block.panels for n, ys in panel.series.items() if ys})
    whole = not block.of_methods or block.has_row_per_series
    for file, group in numbered(block.name, [names] if whole else legible_groups(names)):
        panels = [
            replace(panel, series=series)
            for panel in block.panels
            if (series := {name: panel.series[name] for name in group if panel.series.get(name)})
        ]
        if panels:
            yield replace(block, name=file, panels=panels)
