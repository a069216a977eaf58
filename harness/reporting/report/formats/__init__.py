"""A document as files, by their names within the report's folder."""

from collections.abc import Sequence
from typing import Literal

from harness.core.csv_text import csv_text
from harness.reporting.report.document import Chart, Document, Exhibit
from harness.reporting.report.folder import MARKDOWN, PAGE, markdown_listing
from harness.reporting.report.formats import latex
from harness.reporting.report.formats.drawing import draw
from harness.reporting.report.formats.markdown import markdown
from harness.reporting.report.formats.page import page
from harness.reporting.table import Record

type Form = Literal["full", "page", "compact"]
"""Everything; the page alone; or Markdown with its pictures and data."""

_IMAGES = {"full": ("svg", "pdf", "png"), "page": ("svg",), "compact": ("png",)}


def render(document: Document, form: Form) -> dict[str, bytes]:
    texts: dict[str, str] = {}
    files: dict[str, bytes] = {}
    embedded: dict[str, bytes] = {}
    for block in document.blocks():
        if isinstance(block, Chart):
            drawn = draw(block, document.styles, _IMAGES[form])
            embedded[block.name] = drawn.pop("svg", b"")
            files |= {f"figures/{block.name}.{kind}": image for kind, image in drawn.items()}
        if isinstance(block, Chart | Exhibit) and form != "page":
            folder = "figures" if isinstance(block, Chart) else "tables"
            texts[f"{folder}/{block.name}.csv"] = _data(block.records)
        if isinstance(block, Exhibit) and form == "full":
            texts[f"tables/{block.name}.tex"] = latex.table(block)
    if form == "full":
        texts |= {MARKDOWN: markdown(document), "report.tex": latex.article(document)}
    if form == "compact":
        texts[MARKDOWN] = markdown_listing(sorted([*texts, *files])) + markdown(document)
    else:
        texts[PAGE] = page(document, embedded, sorted([*texts, *files]))
    return files | {name: text.encode(errors="replace") for name, text in texts.items()}


def _data(records: Sequence[Record]) -> str:
    """Rounded, so that another machine's last digits do not show. Adding 0 makes -0.0 plain."""
    return csv_text(
        [{k: round(v, 6) + 0 if isinstance(v, float) else v for k, v in r.items()} for r in records]
    )
