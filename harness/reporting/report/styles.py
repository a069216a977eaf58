"""A colour, marker and dash for each method. No two methods differ by colour alone."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from harness.reporting.report.labels import canonical

# Okabe and Ito's colour-blind safe palette without its yellow, then the darker of Tol's "muted".
PALETTE = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    *("#332288", "#999933", "#882255", "#44AA99"),
)
BLUE, VERMILION, GREEN, PINK, ORANGE, SKY, BLACK, INDIGO, OLIVE, WINE, TEAL = PALETTE
GREY = "#808080"
_MARKERS = "osD^vP<X>ph*d"


class Style(NamedTuple):
    colour: str
    marker: str
    dash: Literal["-", "--", "-.", ":", "none"] = "-"


_KNOWN = {
    "base": Style(GREY, "o", ":"),
    "zero_rl": Style(BLUE, "s"),
    "sft": Style(SKY, "v"),
    "sft+zero_rl": Style(GREEN, "^"),
    "actguide": Style(ORANGE, "D"),
    "explorer_zero": Style(VERMILION, "o"),
    "explorer_guide": Style(PINK, "P"),
    "explorer_zero+zero_rl": Style(BLACK, "X"),
    "sft+actguide": Style(WINE, "p"),
    "explorer_zero:no_subtasks": Style(INDIGO, "s", "--"),
    "explorer_zero:one_shot": Style(TEAL, "^", "--"),
    "explorer_zero:binary_reward": Style(WINE, "v", "--"),
    "explorer_zero:frozen_proposer": Style(SKY, "D", "--"),
    "explorer_zero:capped": Style(BLACK, "P", "--"),
    "explorer_zero:shuffled_rewards": Style(OLIVE, "X", "--"),
    "actguide:fixed_ratio": Style(TEAL, "<", "--"),
    "actguide:always_on": Style(WINE, ">", "--"),
    "actguide:no_mixed_policy": Style(BLACK, "p", "--"),
    "actguide:noise_10": Style(SKY, "h", "--"),
    "actguide:noise_20": Style(PINK, "*", "--"),
    "actguide:released": Style(INDIGO, "d", "--"),
}


def method_styles(methods: Iterable[str]) -> dict[str, Style]:
    """The project's own methods look the same in every report. Others take free colours first."""
    known = {name: _KNOWN.get(canonical(name)) for name in methods}
    styles = {name: style for name, style in known.items() if style}
    taken = {style.colour for style in styles.values()}
    colours = sorted(PALETTE, key=taken.__contains__)
    for index, name in enumerate(name for name in known if name not in styles):
        marker = _MARKERS[index % len(_MARKERS)]
        styles[name] = Style(colours[index % len(colours)], marker, "-." if taken - {GREY} else "-")
    return styles


def line_style(index: int) -> Style:
    """For a series that is not a method."""
    return Style(PALETTE[index % len(PALETTE)], _MARKERS[index % len(_MARKERS)])
