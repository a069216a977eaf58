"""A document as files, by their names within the report's folder."""

from harness.reporting.report.document import Chart, Document, Exhibit
from harness.reporting.report.folder import PAGE
from harness.reporting.report.formats import latex
from harness.reporting.report.formats.drawing import draw
from harness.reporting.report.formats.markdown import markdown
from harness.reporting.report.formats.page import page
from harness.reporting.table import csv_text


def render(document: Document, *, for_paper: bool) -> dict[str, bytes]:
    texts: dict[str, str] = {}
    files: dict[str, bytes] = {}
    images: dict[str, bytes] = {}
    for block in document.blocks():
        if isinstance(block, Chart):
            drawn = draw(block, document.styles, ("svg", "pdf", "png") if for_paper else ("svg",))
            images[block.name] = drawn.pop("svg")
            files |= {f"figures/{block.name}.{kind}": image for kind, image in drawn.items()}
            if for_paper:
                texts[f"figures/{block.name}.csv"] = csv_text(block.records)
        elif isinstance(block, Exhibit) and for_paper:
            texts[f"tables/{block.name}.csv"] = csv_text(block.records)
            texts[f"tables/{block.name}.tex"] = latex.table(block)
    if for_paper:
        texts |= {"report.md": markdown(document), "report.tex": latex.article(document)}
    texts[PAGE] = page(document, images, sorted([*texts, *files]))
    return files | {name: text.encode(errors="replace") for name, text in texts.items()}
