"""Booktabs tables, and an article that holds them. All is ASCII, for pdflatex's default fonts."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator

from harness.reporting.report.document import Chart, Document, Exhibit, Listing
from harness.reporting.table import Table

_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=1in]{geometry}
\usepackage{array,booktabs,float,graphicx,longtable}
\usepackage[font=small,labelfont=bf]{caption}
\floatplacement{table}{H}
\floatplacement{figure}{H}
\setlength{\LTcapwidth}{\textwidth}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\sloppy
\raggedbottom"""
_SYMBOLS = {
    **{character: rf"\{character}" for character in "#%&_"},
    **{character: f"{{{character}}}" for character in "[]*"},
    **{character: rf"\texttt{{\symbol{{{ord(character)}}}}}" for character in '\\{}~^"'},
    **{character: f"${character}$" for character in "<>|"},
    "$": r"\symbol{36}",
    "`": r"\`{}",
    "±": r"$\pm$",
    "\N{EN DASH}": "--{}",
    "\N{MINUS SIGN}": "$-$",
    "\N{DAGGER}": r"$^\dagger$",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c\u0327", "`'^~\"vc", strict=True))
_LINE = 120
"""Characters of a table's font in a line of the article."""
_GAP = 2
_NARROWEST = 14
_MOST_LINES = 45


def table(exhibit: Exhibit) -> str:
    """A float that shrinks to the line if it must, or a `longtable` if it would not fit a page."""
    content, widths = exhibit.table, _widths(exhibit.table)
    layout = "".join(
        "r"
        if column.numeric
        else "l"
        if all(len(row[n]) <= widths[n] for row in content.rows)
        else rf">{{\raggedright\arraybackslash}}p{{{widths[n] * 0.5:g}em}}"
        for n, column in enumerate(content.columns)
    )
    heading = [
        _stacked(column.title, width, "r" if column.numeric else "l")
        for column, width in zip(content.columns, widths, strict=True)
    ]
    head = [r"\toprule", " & ".join(heading) + r" \\", r"\midrule"]
    body = [" & ".join(_cells(content, index)) + r" \\" for index in range(len(content.rows))]
    caption = rf"\caption{{{text(exhibit.caption)}}}\label{{tab:{exhibit.name}}}"
    style = r"\footnotesize\setlength{\tabcolsep}{4pt}"
    height = sum(
        max(-(-len(cell) // width) for cell, width in zip(row, widths, strict=True))
        for row in content.rows
    )
    if height > 1.3 * len(body):  # rows of several lines need space between them
        body = [rf"{row}\addlinespace[2pt]" for row in body]
    if height > _MOST_LINES:
        lines = [
            *(f"{{{style}", rf"\begin{{longtable}}{{{layout}}}", caption + r" \\"),
            *(*head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot"),
            *(*body, r"\end{longtable}}"),
        ]
    else:
        lines = [
            *(r"\begin{table}", r"\centering", caption, style),
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *(rf"\begin{{tabular}}{{{layout}}}", *head, *body, r"\bottomrule"),
            *(r"\end{tabular}}", r"\end{table}"),
        ]
    return "\n".join([r"% Needs the packages array, booktabs, graphicx and longtable.", *lines, ""])


def article(document: Document) -> str:
    opening = rf"\begin{{center}}\LARGE {text(document.title)}\end{{center}}"
    parts = [_PREAMBLE, r"\begin{document}", opening, *_body(document), r"\end{document}"]
    return "\n\n".join(parts) + "\n"


def text(plain: str) -> str:
    """A long word may break. A letter that the fonts lack is given by its code point."""
    words = (re.findall(r".{1,14}$|.{3,14}[:/+_.=]|.{1,8}", word) for word in plain.split())
    joined = " ".join(r"\allowbreak{}".join(map(_escaped, pieces)) for pieces in words)
    return textwrap.fill(joined, 2000, break_long_words=False, break_on_hyphens=False)


def _typed(line: str) -> str:
    """In typewriter type, with its own underscore and straight quote."""
    return re.sub(r"(?<!\\)'", r"\\symbol{13}", text(line)).replace(r"\_", r"\symbol{95}")


def _escaped(piece: str) -> str:
    return "".join(map(_character, re.sub("-(?=-)", "-\0", piece)))


def _character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    if " " <= character <= "~":
        return character
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{letter}}}"
    return "{}" if character == "\0" else rf"{{[}}U+{ord(character):04X}{{]}}\allowbreak{{}}"


def _body(document: Document) -> Iterator[str]:
    for section in document.sections:
        yield rf"\{'sub' * (section.level - 1)}section{{{text(section.title)}}}"
        for block in section.blocks:
            match block:
                case Exhibit(name):
                    yield rf"\input{{tables/{name}}}"
                case Chart(name, caption):
                    size = r"width=\linewidth,height=0.85\textheight,keepaspectratio"
                    yield (
                        f"\\begin{{figure}}\n\\centering\n"
                        f"\\includegraphics[{size}]{{figures/{name}.pdf}}\n"
                        f"\\caption{{{text(caption)}}}\\label{{fig:{name}}}\n\\end{{figure}}"
                    )
                case Listing(lines, ""):
                    yield r"{\footnotesize\ttfamily\raggedright\setlength{\parskip}{2pt}"
                    yield from (rf"\hangindent=2em {_typed(line)}" for line in lines)
                    yield "}"
                case str():
                    yield text(block)


def _widths(content: Table) -> list[int]:
    """In characters. Until the table fits the line, columns of text give way, the emptier first."""
    widths = [
        max(*map(len, _title_words(column.title)), *(len(row[n]) for row in content.rows), 1)
        for n, column in enumerate(content.columns)
    ]
    prose = {
        n: sum(len(row[n]) for row in content.rows) ** 0.5 + 1
        for n, column in enumerate(content.columns)
        if not column.numeric
    }
    while sum(widths) + _GAP * len(widths) > _LINE:
        if not (wide := [n for n in prose if widths[n] > _NARROWEST]):
            break
        widths[max(wide, key=lambda n: widths[n] / prose[n])] -= 1
    return widths


def _title_words(title: str) -> list[str]:
    return re.findall(r"[^ :+]{1,16}[ :+]?|[ :+]", title)


def _stacked(title: str, width: int, side: str) -> str:
    lines = [""]
    for word in _title_words(title):
        if lines[-1] and len((lines[-1] + word).strip()) > width:
            lines.append("")
        lines[-1] += word
    if len(lines) == 1:
        return text(title)
    stack = r"\\".join(map(text, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stack}\end{{tabular}}"


def _cells(content: Table, index: int) -> Iterator[str]:
    for place, (column, cell) in enumerate(zip(content.columns, content.rows[index], strict=True)):
        shown = text(cell.replace("-", "\N{MINUS SIGN}") if column.numeric else cell)
        yield rf"\textbf{{{shown}}}" if (index, place) in content.bold else shown
