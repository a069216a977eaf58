"""The report as Markdown, with its figures beside it."""

from collections.abc import Iterator
from itertools import count

from harness.reporting.report.document import Chart, Document, Exhibit, Listing
from harness.reporting.table import markdown_text


def markdown(document: Document) -> str:
    return "\n\n".join(_paragraphs(document)) + "\n"


def _caption(number: str, caption: str, file: str) -> str:
    return f"**{number}.** {markdown_text(caption)} [CSV]({file}.csv)"


def _paragraphs(document: Document) -> Iterator[str]:
    tables, figures = count(1), count(1)
    yield f"# {markdown_text(document.title)}"
    for section in document.sections:
        yield f"{'#' * (section.level + 1)} {markdown_text(section.title)}"
        for block in section.blocks:
            match block:
                case Exhibit(name, caption, table):
                    yield _caption(f"Table {next(tables)}", caption, f"tables/{name}")
                    yield table.markdown()
                case Chart(name, caption):
                    yield f"![{markdown_text(section.title)}](figures/{name}.png)"
                    yield _caption(f"Figure {next(figures)}", caption, f"figures/{name}")
                case Listing(lines, ""):  # indented, so that no line can close it
                    yield "\n".join(f"    {part}" for line in lines for part in line.splitlines())
                case str():
                    yield markdown_text(block)
