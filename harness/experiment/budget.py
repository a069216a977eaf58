"""Caps on steps, tokens and time, and their division among stages and phases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from pydantic import Field

from harness.core.settings import Settings

type Spent = Mapping[str, float]
"""Steps, tokens and seconds since the run began."""


class BudgetSettings(Settings):
    tokens: int | None = Field(None, ge=1, description="Sampled and demonstration tokens.")
    seconds: float | None = Field(None, gt=0, description="In steps; evaluation is not counted.")


@dataclass(frozen=True)
class Budget:
    """A stretch of a run, which ends when any of its caps is reached."""

    bounds: Mapping[str, tuple[float, float]]

    @classmethod
    def of(cls, **caps: float | None) -> "Budget":
        return cls({measure: (0, cap) for measure, cap in caps.items() if cap is not None})

    def exhausted(self, spent: Spent) -> bool:
        return any(spent[measure] >= end for measure, (_, end) in self.bounds.items())

    def progress(self, spent: Spent) -> float:
        if self.exhausted(spent):
            return 1.0
        shares = (
            (spent[m] - start) / (end - start)
            for m, (start, end) in self.bounds.items()
            if end > start
        )
        return max([0.0, *shares])

    def divide(self, shares: Sequence[float]) -> list["Budget"]:
        parts = {
            measure: list(pairwise(_cuts(start, end, shares, whole=measure == "steps")))
            for measure, (start, end) in self.bounds.items()
        }
        return [Budget({m: parts[m][n] for m in parts}) for n in range(len(shares))]

    def phase(self, shares: Sequence[float], spent: Spent) -> int:
        """How many of the parts are over."""
        return sum(part.exhausted(spent) for part in self.divide(shares))


def _cuts(start: float, end: float, shares: Sequence[float], *, whole: bool) -> list[float]:
    """In whole steps each part gets at least one; with too few, the last parts get them."""
    total = sum(shares)
    cuts = [start + (end - start) * share / total for share in accumulate([0, *shares])]
    cuts[-1] = end
    if whole:
        for n in range(1, len(shares)):
            latest = end - (len(shares) - n)
            cuts[n] = max(start, min(max(round(cuts[n]), cuts[n - 1] + 1), latest))
    return cuts
