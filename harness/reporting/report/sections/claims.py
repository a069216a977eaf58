"""The verdict of its interval on each claim that the runs can test."""

from collections.abc import Iterator

from harness.evaluation.statistics import FEW_SEEDS
from harness.reporting.report.document import ABSENT, Block, Exhibit
from harness.reporting.report.evidence import Test
from harness.reporting.report.over_seeds import Estimate
from harness.reporting.report.papers import FAMILIES, MARGIN, Claim, Family
from harness.reporting.report.sections.comparisons import correction
from harness.reporting.report.study import Study
from harness.reporting.table import Column, Record, Table

_RULE = (
    "A claim is supported if its whole interval meets the condition, contradicted if none of it "
    "does, and otherwise undecided. Verdicts are about this model, environment and budget, not "
    "about the papers' own experiments; ActGuide-RL's were on web search. Claims that these runs "
    "cannot test are left out."
)


def verdicts(study: Study) -> list[Block]:
    tables = [table for family in FAMILIES for table in _table(study, family)]
    return [_RULE, *tables] if tables else []


def _table(study: Study, family: Family) -> Iterator[Exhibit]:
    tests = [(claim, test) for claim in family.claims for test in claim.tests(study)]
    if not tests:
        return
    size = sum(test.estimate(1).low is not None for _, test in tests)
    rows, records = zip(*(_judged(*pair, max(size, 1)) for pair in tests), strict=True)
    columns = [
        *(Column(title, numeric=False) for title in ("Claim", "Quantity")),
        *map(
            Column, ("Holds if", "Estimate", "Corrected interval" if size > 1 else "95% interval")
        ),
        Column("Verdict", numeric=False),
    ]
    notes = [
        family.subject,
        correction(size),
        f"The margin of {MARGIN:g} points is ours." * any(claim.bound for claim, _ in tests),
        "Late and early are the last and first third of the steps that log a metric."
        * any("late" in test.quantity for _, test in tests),
        "An interval over seeds needs two or more that differ." * (size < len(tests)),
        f"\N{DAGGER} {FEW_SEEDS}" * (not all(test.covers_seeds for _, test in tests)),
    ]
    caption = " ".join(filter(None, notes))
    yield Exhibit(f"claims_{family.name}", caption, Table(columns, rows), records)


def _judged(claim: Claim, test: Test, family: int) -> tuple[list[str], Record]:
    text, _, side, bound = claim
    estimate, alone = test.estimate(family), test.estimate(1)
    verdict, caveats = _verdict(estimate, side, bound), "; ".join(test.caveats)
    value, low, high = (f"{figure or 0:+.{test.digits}f}" for figure in estimate)
    row = [
        *(text, test.quantity, f"{side} {bound:g}", value),
        ABSENT if estimate.low is None else f"{low} to {high}",
        verdict + "\N{DAGGER}" * (not test.covers_seeds) + f" ({caveats})" * bool(caveats),
    ]
    return row, {
        "claim": text,
        "quantity": test.quantity,
        "side": side,
        "bound": bound,
        **estimate._asdict(),
        "uncorrected_low": alone.low,
        "uncorrected_high": alone.high,
        "family": family,
        "verdict": verdict,
        "evaluation_noise_only": not test.covers_seeds,
        "caveats": caveats,
    }


def _verdict(estimate: Estimate, side: str, bound: float) -> str:
    if estimate.low is None or estimate.high is None or estimate.low <= bound <= estimate.high:
        return "undecided"
    return "supported" if (estimate.low > bound) == (side == ">") else "contradicted"
