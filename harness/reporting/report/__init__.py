"""A paper-style report: stored results, to sections of tables and charts, to files."""

from collections.abc import Sequence
from pathlib import Path

from harness.evaluation.results import read_results
from harness.reporting.report.folder import PAGE, replace_report
from harness.reporting.report.formats import render
from harness.reporting.report.sections import outline


def write_report(
    sources: Sequence[Path], out: Path, *, title: str | None = None, for_paper: bool = True
) -> Path:
    """Returns the page. Without `for_paper`, it is the only file."""
    document = outline(read_results(sources), sources, title)
    out = out.expanduser()
    replace_report(out, render(document, for_paper=for_paper))
    return out / PAGE
