"""The kinds of test that runs can give a claim. Each yields nothing where its data is missing."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import hypot, log2
from statistics import fmean
from typing import NamedTuple

from scipy.special import betaincinv

from harness.evaluation.scores import BASE, Scores
from harness.evaluation.statistics import TAIL, difference
from harness.reporting.report.bins import COMPLEXITY, Subset, complexity_bins
from harness.reporting.report.document import counted
from harness.reporting.report.labels import named
from harness.reporting.report.over_seeds import Estimate, seed_estimate
from harness.reporting.report.study import Study

_EQUAL_COST = 1.15
"""A run overshoots its budget by up to a step."""
_LEAST_STEPS = 3
_MINUS = "\N{MINUS SIGN}"


class Test(NamedTuple):
    quantity: str
    estimate: Callable[[int], Estimate]
    """Given the size of the family."""
    digits: int = 2
    covers_seeds: bool = True
    caveats: Sequence[str] = ()


type Tests = Callable[[Study], Iterator[Test]]


def success(candidate: str, baseline: str) -> Tests:
    def tests(study: Study) -> Iterator[Test]:
        for ours, theirs in study.pairs(candidate, baseline):
            sides = study.scores[ours], study.scores[theirs]
            yield _of_scores(study, *sides, f"{ours} {_MINUS} {theirs}", partial(_gain, *sides))

    return tests


def complex_gain(candidate: str, baseline: str) -> Tests:
    def tests(study: Study) -> Iterator[Test]:
        for ours, theirs in study.pairs(candidate, baseline):
            for title, bins in complexity_bins(study).items():
                if title in COMPLEXITY.values():
                    quantity = f"{title}: gain of {ours}, top bin {_MINUS} bottom bin"
                    sides = study.scores[ours], study.scores[theirs]
                    yield _of_scores(study, *sides, quantity, partial(_contrast, *sides, bins))

    return tests


def ability(candidate: str, baseline: str) -> Tests:
    def tests(study: Study) -> Iterator[Test]:
        for test, scores in study.retention.items():
            for ours, theirs in study.pairs(candidate, baseline):
                if ours in scores and theirs in scores:
                    quantity = f"{test.task}: {ours} {_MINUS} {theirs}"
                    sides = scores[ours], scores[theirs]
                    yield _of_scores(study, *sides, quantity, partial(_gain, *sides))

    return tests


def trend(method: str, metric: str) -> Tests:
    def tests(study: Study) -> Iterator[Test]:
        for name in named(study.methods, method):
            if thirds := _thirds(study, name, metric):
                quantity = f"{metric}{_of(name, method)}: late {_MINUS} early"
                changes = [late - early for early, late in thirds]
                yield Test(quantity, partial(seed_estimate, plus=changes))

    return tests


def late_gap(candidate: str, baseline: str, metric: str) -> Tests:
    def tests(study: Study) -> Iterator[Test]:
        for pair in study.pairs(candidate, baseline):
            ours, theirs = ([late for _, late in _thirds(study, side, metric)] for side in pair)
            if ours and theirs:
                quantity = f"{metric}, late: {pair[0]} {_MINUS} {pair[1]}"
                estimate = partial(seed_estimate, plus=ours, minus=theirs)
                yield Test(quantity, estimate, caveats=_unequal(study, *pair))

    return tests


def rescued_groups(method: str) -> Tests:
    def tests(study: Study) -> Iterator[Test]:
        for name in named(study.methods, method):
            after, before = (
                study.logged(name, f"collapsed_groups/{n}") for n in ("solver", "unguided")
            )
            if before and list(map(len, before)) == list(map(len, after)):
                changes = [fmean(a) - fmean(b) for a, b in zip(after, before, strict=True)]
                quantity = f"Collapsed share{_of(name, method)}: after {_MINUS} before guidance"
                yield Test(quantity, partial(seed_estimate, plus=changes))

    return tests


def risk_growth(method: str) -> Tests:
    """Between the lowest and highest band of levels that every seed reached."""

    def tests(study: Study) -> Iterator[Test]:
        for name in named(study.methods, method):
            risks = {
                band: means
                for band, metric in study.risk_bands().items()
                if len(means := list(map(fmean, study.logged(name, metric))))
                == len(study.runs[name])
                and min(means, default=0) > 0
            }
            if len(risks) > 1:
                lowest, *_, highest = risks
                ratios = [log2(b / a) for a, b in zip(risks[lowest], risks[highest], strict=True)]
                quantity = f"Doublings of risk{_of(name, method)}, from level {lowest} to {highest}"
                yield Test(quantity, partial(seed_estimate, plus=ratios))

    return tests


def failing_collapse(method: str) -> Tests:
    def tests(study: Study) -> Iterator[Test]:
        for name in filter(study.collapse.__contains__, named(study.methods, method)):
            for effect in study.collapse[name].subtask_effects:
                if effect.given_all_fail:
                    spared = round(-effect.difference.value * effect.groups)
                    yield Test(
                        f"Collapse{_of(name, method)}: subtask {_MINUS} binary",
                        partial(_fall, spared, effect.groups),
                        caveats=[f"over {counted(effect.groups, 'group')}, not seeds"],
                    )

    return tests


def _of_scores(
    study: Study, ours: Scores, theirs: Scores, quantity: str, estimate: Callable[[int], Estimate]
) -> Test:
    covers_seeds = difference(theirs, ours).covers_seeds
    return Test(quantity, estimate, 1, covers_seeds, _unequal(study, ours.method, theirs.method))


def _gain(ours: Scores, theirs: Scores, family: int) -> Estimate:
    return Estimate(*difference(theirs, ours, family)[:3])


def _contrast(ours: Scores, theirs: Scores, bins: Sequence[Subset], family: int) -> Estimate:
    """The bins share seeds, and taking their errors as independent only widens the interval."""
    top, bottom = (difference(b.of(theirs), b.of(ours), family) for b in (bins[-1], bins[0]))
    value = top.difference - bottom.difference
    below = hypot(top.difference - top.ci_low, bottom.ci_high - bottom.difference)
    above = hypot(top.ci_high - top.difference, bottom.difference - bottom.ci_low)
    return Estimate(value, value - below, value + above)


def _fall(spared: int, groups: int, family: int) -> Estimate:
    """Binary rewards collapse in every failed group, so this is one share (Clopper-Pearson)."""
    least = betaincinv(spared, groups - spared + 1, TAIL / family) if spared else 0
    most = betaincinv(spared + 1, groups - spared, 1 - TAIL / family) if spared < groups else 1
    return Estimate(-spared / groups, -float(most), -float(least))


def _thirds(study: Study, method: str, metric: str) -> list[tuple[float, float]]:
    """Each seed's early and late mean."""
    seeds = (values for values in study.logged(method, metric) if len(values) >= _LEAST_STEPS)
    return [(fmean(v[: len(v) // 3]), fmean(v[-(len(v) // 3) :])) for v in seeds]


def _of(name: str, label: str) -> str:
    return "" if name == label else f" of {name}"


def _unequal(study: Study, ours: str, theirs: str) -> list[str]:
    """What else differs between two methods."""
    if theirs == BASE:
        return []
    ratio = study.cost_ratio(ours, theirs)
    caveats = ["cost unknown"] if ratio is None else []
    if ratio and not 1 / _EQUAL_COST <= ratio <= _EQUAL_COST:
        caveats.append(f"at {ratio:.2f} times the tokens")
    return caveats + [f"{key} differs" for key in study.other_differences(ours, theirs)]
