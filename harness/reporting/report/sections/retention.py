"""What training did to general ability."""

from collections.abc import Iterator

from harness.evaluation.scores import BASE
from harness.evaluation.statistics import FEW_SEEDS, difference, rate
from harness.reporting.report.document import Block, Exhibit, Listing
from harness.reporting.report.sections.comparisons import correction
from harness.reporting.report.study import Study
from harness.reporting.table import Column, Table, interval


def changes(study: Study) -> Iterator[Block]:
    pairs = [
        (ability, methods[BASE], scores)
        for ability, methods in study.retention.items()
        for name, scores in methods.items()
        if name != BASE
    ]
    if not pairs:
        return
    rows, records = [], []
    for ability, base, trained in pairs:
        change, alone = difference(base, trained, len(pairs)), difference(base, trained)
        before, after = rate(base).mean, rate(trained).mean
        counts = {"items": len(base.tasks), "seeds": len(trained.seeds)}
        rows.append(
            [
                *(ability.task, trained.method, *map(str, counts.values())),
                *(f"{before:.1f}", f"{after:.1f}", f"{change.difference:+.1f}", interval(change)),
                change.direction + "\N{DAGGER}" * (not change.covers_seeds),
            ]
        )
        records.append(
            {**ability._asdict(), "method": trained.method, **counts, "base": before}
            | {"trained": after, **change._asdict(), "direction": change.direction}
            | {"uncorrected_low": alone.ci_low, "uncorrected_high": alone.ci_high}
        )
    bounds = "Corrected interval" if len(pairs) > 1 else "95% interval"
    columns = [
        *(Column(title, numeric=False) for title in ("Test", "Method")),
        *map(Column, ("Items", "Seeds", "Base (%)", "Trained (%)", "Change", bounds)),
        Column("Verdict", numeric=False),
    ]
    notes = [
        "General ability before and after training, by lm-evaluation-harness, paired by item.",
        correction(len(pairs)),
        f"\N{DAGGER} {FEW_SEEDS}" * (not all(record["covers_seeds"] for record in records)),
    ]
    yield Exhibit("retention", " ".join(filter(None, notes)), Table(columns, rows), records)
    yield Listing([f"{task}: {metric} {protocol}" for task, metric, protocol in study.retention])
