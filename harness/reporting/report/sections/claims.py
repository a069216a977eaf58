"""The verdict of its interval on each claim that the runs can test."""

from collections.abc import Iterator

from harness.evaluation.statistics import ONE_SEED
from harness.reporting.report.document import ABSENT, Block, Exhibit
from harness.reporting.report.evidence import Test
from harness.reporting.report.over_seeds import Estimate
from harness.reporting.report.papers import CLAIMS, MARGIN, Claim
from harness.reporting.report.sections.comparisons import together
from harness.reporting.report.study import Study
from harness.reporting.table import Column, Record, Table

_COLUMNS = [
    *(Column(title, numeric=False) for title in ("Claim", "Quantity")),
    *map(Column, ("Holds if", "Estimate", "Interval")),
    Column("Verdict", numeric=False),
]


def verdicts(study: Study) -> Iterator[Block]:
    """Both papers' claims are one family."""
    tested = {
        paper: [(claim, test) for claim in claims for test in claim.tests(study)]
        for paper, claims in CLAIMS.items()
    }
    family = sum(test.estimate(1).low is not None for rows in tested.values() for _, test in rows)
    if any(tested.values()):
        yield (
            "A claim is supported if its whole interval meets the condition, contradicted if none "
            f"of it does, and otherwise undecided. {together(family) if family else ''} Verdicts "
            "are about this model, environment and budget, not about the papers' own experiments; "
            "ActGuide-RL's were on web search. Claims that these runs cannot test are left out."
        )
    for paper, claims in tested.items():
        if claims:
            rows, records = zip(*(_judged(*pair, max(family, 1)) for pair in claims), strict=True)
            notes = [
                f"The claims of {paper}. Differences in success are in points.",
                f"The margin of {MARGIN:g} points is ours." * any(r["bound"] for r in records),
                "Late and early are the last and first third of the steps that log a metric, and "
                "the seed is their unit." * any("late" in row[1] for row in rows),
                f"\N{DAGGER} {ONE_SEED}" * any("\N{DAGGER}" in row[-1] for row in rows),
            ]
            name = f"claims_{paper.lower().replace('-', '_')}"
            yield Exhibit(name, " ".join(filter(None, notes)), Table(_COLUMNS, rows), records)


def _judged(claim: Claim, test: Test, family: int) -> tuple[list[str], Record]:
    text, _, side, bound = claim
    estimate = test.estimate(family)
    verdict = _verdict(estimate, side, bound)
    caveats = [*test.caveats, *["too few differing seeds"] * (estimate.low is None)]
    value, low, high = (f"{figure or 0:+.{test.digits}f}" for figure in estimate)
    row = [
        *(text, test.quantity, f"{side} {bound:g}", value),
        ABSENT if estimate.low is None else f"{low} to {high}",
        verdict
        + "\N{DAGGER}" * (not test.covers_seeds)
        + f" ({'; '.join(caveats)})" * bool(caveats),
    ]
    record = {"claim": text, "quantity": test.quantity, "side": side, "bound": bound}
    return row, {
        **record,
        **estimate._asdict(),
        "family": family,
        "verdict": verdict,
        "covers_seeds": test.covers_seeds and estimate.low is not None,
        "caveats": "; ".join(caveats),
    }


def _verdict(estimate: Estimate, side: str, bound: float) -> str:
    if estimate.low is None or estimate.high is None or estimate.low <= bound <= estimate.high:
        return "undecided"
    return "supported" if (estimate.low > bound) == (side == ">") else "contradicted"
