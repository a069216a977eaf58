"""A spreadsheet would run a cell of text that starts like a formula, so that gets an apostrophe."""

import re

_FORMULA = re.compile(r"'*\s*[=+@\t\r-]")


def inert(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def restored(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
