"""A paper-style report of stored results."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from harness.core.files import write_text
from harness.evaluation.results import read_results
from harness.evaluation.statistics import rate
from harness.reporting.table import interval


def write_report(
    sources: Sequence[Path], out: Path, *, title: str | None = None, for_paper: bool = True
) -> Path:
    """Returns the page. Without `for_paper`, it is the only file."""
    lines = [f"<!doctype html><meta charset='utf-8'><h1>{escape(title or 'Results')}</h1>"]
    for board in read_results(sources).boards:
        lines.append(f"<h2>{escape(board.env)}, {escape(board.split)}</h2><table>")
        for name, entry in board.entries.items():
            success = rate(entry.scores)
            lines.append(f"<tr><td>{escape(name)}<td>{success}<td>{interval(success)}</tr>")
        lines.append("</table>")
    out.mkdir(parents=True, exist_ok=True)
    write_text(out / "index.html", "\n".join(lines))
    return out / "index.html"
