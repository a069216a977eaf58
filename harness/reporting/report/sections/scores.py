"""The main table, and the table of methods by environments."""

from collections.abc import Iterator, Mapping

from harness.evaluation.scores import BASE, UNRECORDED, Scores
from harness.evaluation.statistics import FEW_SEEDS, Rate, has_few_seeds, rate, two_seeds
from harness.reporting.report.document import ABSENT, Block, Chart, Exhibit, Panel, Point
from harness.reporting.report.labels import even_parts, numbered
from harness.reporting.report.study import Study
from harness.reporting.table import Column, Record, Table, interval

PASSES = "mean ± standard deviation over passes (a pass is one seed's sample of every task)"
MOST_COLUMNS = 6
_MOST_ROWS_IN_A_CHART = 45


def main_results(study: Study) -> Iterator[Block]:
    outcomes = _outcomes(study)
    samples = {name: scores.success.shape[2] for name, scores in study.scores.items()}
    k = min((count for count in samples.values() if count > 1), default=0)
    has_cost = any(study.tokens(name) for name in study.methods)
    has_invalid = any(scores.invalid_share is not None for scores in study.scores.values())
    titles = ["Seeds", *(title for outcome in outcomes for title in (outcome, "95% interval"))]
    titles += (
        [f"pass@{k}"] * bool(k) + ["Invalid actions"] * has_invalid + ["Training tokens"] * has_cost
    )

    rows, records = [], []
    for name, scores in study.scores.items():
        row = [name, str(len(scores.seeds))]
        record: dict[str, object] = {"method": name, "seeds": len(scores.seeds)}
        record |= {"tasks": len(study.tasks), "samples": samples[name]}
        for outcome, rates in outcomes.items():
            found = rates.get(name)
            row += [str(found), interval(found)] if found else [ABSENT, ABSENT]
            record |= rate_record(found, f"{outcome.lower()}_") if found else {}
        if k:
            any_of = rate(scores.pass_at(k)).mean if samples[name] >= k else None
            row.append(ABSENT if any_of is None else f"{any_of:.1f}")
            record[f"pass_at_{k}"] = any_of
        if has_invalid:
            row.append(ABSENT if (share := scores.invalid_share) is None else f"{share:.1f}")
            record["invalid_actions"] = share
        if has_cost:
            row.append(ABSENT if (tokens := study.tokens(name)) is None else f"{tokens:,.0f}")
            record["training_tokens"] = tokens
        rows.append(row)
        records.append(record)

    bold = {
        (study.methods.index(name), 2 + 2 * index)
        for index, rates in enumerate(outcomes.values())
        for name in _best(rates)
    }
    notes = [
        f"Success on {study.env}, {study.scored_on} (%){f': {PASSES}' if k else ''}.",
        f"Intervals treat the {study.unit} as the unit, with training seeds as a further level.",
        "TGC counts tasks; SGC counts scenarios whose tasks all succeed." * ("SGC" in outcomes),
        "Score is the benchmark's partial credit, with a negative score as 0."
        * ("Score" in outcomes),
        f"pass@{k} is not a mean: it is the chance that any of {k} samples succeeds." * bool(k),
        "Invalid actions are the turns (%) that were unreadable or not carried out." * has_invalid,
        "Tokens are those sampled or imitated in training, for one seed." * has_cost,
        "The highest mean is bold, whether or not its lead is significant." * bool(bold),
    ]
    table = Table([Column("Method", numeric=False), *map(Column, titles)], rows, bold)
    yield Exhibit("main", " ".join(filter(None, notes)), table, records)
    yield from _cautions(study)
    if len(study.methods) > 2:
        yield from _charts(study, outcomes)


def overview(studies: Mapping[str, Study]) -> Iterator[Block]:
    found = {
        (title, outcome): rates
        for title, study in studies.items()
        for outcome, rates in _outcomes(study).items()
        if outcome != "Score"
    }
    headed = {title + f": {o}" * (o != "Success"): (title, o) for title, o in found}
    for file, headings in numbered("overview", even_parts(list(headed), MOST_COLUMNS)):
        columns = [found[headed[heading]] for heading in headings]
        methods = list({name: None for rates in columns for name in rates})
        rows = [[name, *(str(rates.get(name, ABSENT)) for rates in columns)] for name in methods]
        bold = {
            (methods.index(name), index)
            for index, rates in enumerate(columns, start=1)
            for name in _best(rates)
        }
        records = [
            {"setting": title, "outcome": outcome, "method": name, **rate_record(estimate)}
            for title, outcome in map(headed.__getitem__, headings)
            for name, estimate in found[title, outcome].items()
        ]
        protocols = dict.fromkeys(studies[headed[name][0]].protocol_label for name in headings)
        yield Exhibit(
            file,
            f"Success (%) by environment, split and model: {PASSES}. Compare within a column; "
            f"each has its own section, with intervals. Protocol: {', '.join(protocols)}.",
            Table([Column("Method", numeric=False), *map(Column, headings)], rows, bold),
            records,
        )


def rate_record(estimate: Rate, prefix: str = "") -> Record:
    return {prefix + name: value for name, value in estimate._asdict().items()}


def rate_point(x: float | str, scores: Scores) -> Point:
    estimate = rate(scores)
    return Point(x, estimate.mean, estimate.ci_low, estimate.ci_high, len(scores.tasks))


def _outcomes(study: Study) -> dict[str, dict[str, Rate]]:
    success = "TGC" if study.unit == "scenario" else "Success"
    outcomes: dict[str, dict[str, Rate]] = {success: {}, "SGC": {}, "Score": {}}
    for name, scores in study.scores.items():
        grids = (scores, scores.whole_scenarios(), scores.partial_credit())
        for rates, grid in zip(outcomes.values(), grids, strict=True):
            rates |= {name: rate(grid)} if grid else {}
    return {outcome: rates for outcome, rates in outcomes.items() if rates}


def _best(rates: Mapping[str, Rate]) -> list[str]:
    top = max(estimate.mean for estimate in rates.values())
    best = [name for name, estimate in rates.items() if top - estimate.mean < 1e-9]
    return best if len(best) < len(rates) else []


def _cautions(study: Study) -> Iterator[str]:
    trained = {name: scores for name, scores in study.scores.items() if name != BASE}
    if single := [name for name, scores in trained.items() if has_few_seeds(scores)]:
        which = "every method" if len(single) == len(trained) else ", ".join(single)
        yield f"{FEW_SEEDS} Here that holds for {which}. {two_seeds(trained.values())}".strip()
    if study.unrecorded:
        yield f"The scores of {', '.join(study.unrecorded)} {UNRECORDED}"
    cut = [
        f"{scores.cut_short:,} of {scores.success.size:,} for {name}"
        for name, scores in study.scores.items()
        if scores.cut_short
    ]
    if cut:
        yield f"Episodes that failed by reaching a limit on tokens: {', '.join(cut)}."


def _charts(study: Study, outcomes: Mapping[str, Mapping[str, Rate]]) -> Iterator[Chart]:
    for file, methods in numbered("main", even_parts(study.methods, _MOST_ROWS_IN_A_CHART)):
        panels = [
            Panel("", "Method", f"{outcome} (%)", series)
            for outcome, rates in outcomes.items()
            if (
                series := {
                    name: [Point(name, found.mean, found.ci_low, found.ci_high)]
                    for name in methods
                    if (found := rates.get(name))
                }
            )
        ]
        caption = f"Means on {study.env}, {study.scored_on}, with 95% intervals."
        yield Chart(file, caption, panels, sideways=True)
