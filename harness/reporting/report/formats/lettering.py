"""Any name, as a label that matplotlib can draw in the room that it has."""

from functools import cache
from pathlib import Path

from matplotlib import get_data_path
from matplotlib.ft2font import FT2Font

FONT = "STIXGeneral"
"""It comes with matplotlib, suits a paper, and is far quicker to embed than the default."""
FONT_SIZE = 8.5
_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"


@cache
def fitted(name: str, room: float) -> str:
    """A letter that the font lacks is given by its code point. A long name loses its middle."""
    label = "".join(
        letter
        if letter.isprintable() and _font().get_char_index(ord(letter))
        else f"[U+{ord(letter):04X}]"
        for letter in " ".join(name.split())
    )
    shown, kept = label, min(len(label) // 2, 60)
    while inches(shown) > room and kept > 1:
        kept -= 1
        shown = label[:kept] + _ELLIPSIS + label[-kept:]
    # A legend would skip a label that starts with an underscore.
    return f" {shown}" if shown.startswith("_") else shown


def inches(label: str) -> float:
    return sum(map(_advance, label))


@cache
def _advance(letter: str) -> float:
    return _font().load_char(ord(letter)).linearHoriAdvance / 2**16 / 72


@cache
def _font() -> FT2Font:
    font = FT2Font(str(Path(get_data_path(), f"fonts/ttf/{FONT}.ttf")))
    font.set_size(FONT_SIZE, 72)
    return font
