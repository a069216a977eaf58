"""Tables of paired differences. Each table is one family of comparisons."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from harness.evaluation.scores import BASE
from harness.evaluation.settings import in_words
from harness.evaluation.statistics import FEW_SEEDS, difference, rate, two_seeds
from harness.reporting.report.document import ABSENT, Block, Exhibit
from harness.reporting.report.labels import counterparts, named, numbered, parent, split_name
from harness.reporting.report.study import Study
from harness.reporting.table import Column, Table, interval

_MOST_FOR_ALL_PAIRS = 4


def differences(study: Study) -> Iterator[Block]:
    """Of every pair, or of many methods against each of the usual baselines."""
    methods = study.methods
    if len(methods) <= _MOST_FOR_ALL_PAIRS:
        pairs = [(later, earlier) for earlier, later in combinations(methods, 2)]
        yield from _compared(study, "differences", "Every pair of methods.", pairs)
        return
    baselines = [*named(methods, BASE), *named(methods, "zero_rl")[:1]] or methods[:1]
    for index, (file, baseline) in enumerate(numbered("differences", baselines), start=1):
        pairs = [(name, baseline) for name in methods if name not in baselines[:index]]
        yield from _compared(study, file, f"Each method against {baseline}.", pairs)


def ablations(study: Study) -> Iterator[Block]:
    pairs = [
        (name, full)
        for name in study.methods
        if parent(name) != split_name(name)[0]
        for full in counterparts(study.methods, parent(name), name)
    ]
    yield from _compared(study, "ablations", "Each variant against its full method.", pairs)


def chains(study: Study) -> Iterator[Block]:
    pairs = []
    for name in study.methods:
        first, chained, last = split_name(name)[0].rpartition("+")
        for stage in (last, first) if chained else ():
            pairs += [(name, alone) for alone in counterparts(study.methods, stage, name)]
    caption = "Methods in stages, against each stage alone. zero_rl is RL on human-written tasks"
    alias = ", and sft_rl is sft+zero_rl." if any("sft_rl" in name for name, _ in pairs) else "."
    yield from _compared(study, "stages", caption + alias, pairs)


def correction(family: int) -> str:
    if family < 2:
        return ""
    return (
        f"The {family} corrected intervals hold together at 95% (Bonferroni), "
        "and the verdicts are theirs."
    )


def _compared(
    study: Study, name: str, subject: str, pairs: Sequence[tuple[str, str]]
) -> Iterator[Block]:
    if not pairs:
        return
    has_cost = any(study.cost_ratio(*pair) for pair in pairs)
    several = len(pairs) > 1
    rows, records, confounds = [], [], []
    for method, against in pairs:
        change = difference(study.scores[against], study.scores[method], family=len(pairs))
        alone = difference(study.scores[against], study.scores[method])
        ours, theirs = (rate(study.scores[side]).mean for side in (method, against))
        ratio = study.cost_ratio(method, against)
        unequal = in_words(study.other_differences(method, against))
        confounds += [f"{method} and {against} also differ in {unequal}."] * bool(unequal)
        rows.append(
            [
                *(method, against, f"{ours:.1f} vs {theirs:.1f}"),
                *(f"{change.difference:+.1f}", interval(alone), *[interval(change)] * several),
                *[f"{ratio:.2f}" if ratio else ABSENT] * has_cost,
                change.direction + "\N{DAGGER}" * (not change.covers_seeds),
            ]
        )
        records.append(
            {"method": method, "against": against, "success": ours, "against_success": theirs}
            | change._asdict()
            | {"uncorrected_low": alone.ci_low, "uncorrected_high": alone.ci_high}
            | {"direction": change.direction, "family": len(pairs), "cost_ratio": ratio}
            | {"other_differences": unequal}
        )
    columns = [
        *(Column(title, numeric=False) for title in ("Method", "Against")),
        *map(Column, ["Success (%)", "Difference", "95% interval"]),
        *map(Column, ["Corrected"] * several + ["Cost ratio"] * has_cost),
        Column("Verdict", numeric=False),
    ]
    notes = [
        subject,
        f"Differences are in points, paired by {study.unit}.",
        correction(len(pairs)),
        "The cost ratio is of training tokens." * has_cost,
        f"\N{DAGGER} {FEW_SEEDS}" * (not all(record["covers_seeds"] for record in records)),
        two_seeds(study.scores[side] for pair in pairs for side in pair),
    ]
    yield Exhibit(name, " ".join(filter(None, notes)), Table(columns, rows), records)
    yield from confounds
