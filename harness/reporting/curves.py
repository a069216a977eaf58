"""Training curves as one SVG image."""

import io
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import ceil

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colour-blind safe palette.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_FIRST = ("validation", "reward")
_COLUMNS = 3
_LEFT_OUT = (
    "step",
    "stage",
    "cost",
    "demonstrations_cut_short",
    "loss",
    "grad_norm",
    "trained_tokens",
)


def draw_curves(metrics: Sequence[Mapping[str, float]]) -> bytes | None:
    """A metric named `panel/line` is one line of a panel, as in TensorBoard. Dots part stages."""
    panels: dict[str, dict[str, list[tuple[float, float]]]] = {name: {} for name in _FIRST}
    for row in metrics:
        for name, value in row.items():
            panel, _, line = name.partition("/")
            if panel not in _LEFT_OUT:
                panels.setdefault(panel, {}).setdefault(line, []).append((row["step"], value))
    panels = {name: lines for name, lines in panels.items() if lines}
    if not panels:
        return None

    changes = [a["step"] + 0.5 for a, b in pairwise(metrics[1:]) if a["stage"] != b["stage"]]
    rows = ceil(len(panels) / _COLUMNS)
    figure = Figure(figsize=(11, 2.7 * rows), layout="constrained")
    for index, (title, lines) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, _COLUMNS, index)
        axes.set_prop_cycle(color=_COLOURS)
        for label in sorted(lines, reverse=True):
            steps, values = zip(*lines[label], strict=True)
            axes.plot(steps, values, marker=".", linewidth=1, label=_words(label))
        for step in changes:
            axes.axvline(step, color="#999999", linestyle=":", linewidth=1)
        axes.set_title(_words(title).capitalize(), loc="left", fontsize=10)
        axes.set_xlabel("step", fontsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
        if any(lines):
            low, high = axes.get_ylim()
            axes.set_ylim(low, high + 0.12 * ceil(len(lines) / 2) * (high - low))
            axes.legend(fontsize=7, frameon=False, ncols=2, loc="upper left")
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()


def _words(name: str) -> str:
    return name.replace("_", " ").replace("$", r"\$")
