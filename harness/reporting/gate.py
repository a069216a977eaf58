"""The regression gate's verdict, as Markdown and as JSON."""

import json
import re
from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.files import write_text
from harness.evaluation.gate import NEVER_PASSES, POWER, Check, Comparison
from harness.evaluation.scores import UNRECORDED
from harness.evaluation.statistics import FEW_SEEDS, rate, seed_rates
from harness.reporting.table import Column, Table, interval, markdown_text

_FIGURES = ("Seeds", "Baseline", "Candidate", "Difference", "95% interval", "Alarm", "Detectable")
_VERDICTS = {"pass": "passes", "inconclusive": "INCONCLUSIVE", "regression": "REGRESSION"}
_OWN = {
    "compare.md": re.compile(rb"## [^\n]*\n\n\| Method \| Seeds \| Baseline \| Candidate \|"),
    "compare.json": re.compile(rb'\{"difference": .*"false_alarms": .*"comparisons": '),
}
"""How the files of an earlier comparison begin."""


def write_verdict(comparison: Comparison, out: Path) -> None:
    for name, own in _OWN.items():
        if (out / name).exists() and not own.match((out / name).read_bytes()):
            raise HarnessError(
                f"{out / name} is not from an earlier comparison. Move it, or choose another --out."
            )
    write_text(out / "compare.md", as_markdown(comparison))
    write_text(out / "compare.json", as_json(comparison))


def as_markdown(comparison: Comparison) -> str:
    checks = comparison.checks
    verdict = comparison.verdict
    named = ", ".join(markdown_text(_title(check)) for check in checks if check.verdict == verdict)
    columns = [Column("Method", False), *map(Column, _FIGURES), Column("Verdict", False)]
    over = f", over all {len(checks)} comparisons" if len(checks) > 1 else ""
    parts = [
        "## No regression" if verdict == "pass" else f"## {verdict.capitalize()}: {named}",
        Table(columns, [_row(check) for check in checks]).markdown(),
        "Success (%), as mean ± standard deviation over sample passes. A measured drop of more "
        f"points than Alarm is a regression: a one-sided test with at most "
        f"{100 * comparison.false_alarms:g}% false alarms{over}. Detectable is the smallest true "
        f"drop that these data would catch {POWER:.0%} of the time. A drop of over {NEVER_PASSES} "
        "points never passes.",
        *(markdown_text(f"{_title(c)} is inconclusive. {c.needs}") for c in checks if c.needs),
    ]
    if single := [_title(check) for check in checks if not check.change.covers_seeds]:
        which = "" if len(single) == len(checks) else f" That holds for {', '.join(single)}."
        parts += [markdown_text(f"{FEW_SEEDS} Another seed may differ by more.{which}")]
    for check in checks:
        parts += _details(check)
    return "\n\n".join(parts) + "\n"


def as_json(comparison: Comparison) -> str:
    each = [_figures(check) for check in comparison.checks]
    whole = {"false_alarms": comparison.false_alarms, "comparisons": each}
    return json.dumps(_figures(comparison.worst) | whole) + "\n"


def _figures(check: Check) -> dict[str, object]:
    before, after = check.baseline.scores, check.candidate.scores
    return {
        **check.change._asdict(),
        "regression": check.regression,
        "verdict": check.verdict,
        "needs": check.needs,
        "alarm_drop": check.alarm_drop,
        "detectable_drop": check.detectable_drop,
        "env": after.env,
        "split": after.split,
        "protocols": [
            before.protocol_name or before.protocol,
            after.protocol_name or after.protocol,
        ],
        "tasks": len(after.tasks),
        "baseline": rate(before).mean,
        "candidate": rate(after).mean,
        "methods": [before.method, after.method],
        "seeds": [len(before.seeds), len(after.seeds)],
        "seed_rates": [seed_rates(before), seed_rates(after)],
        "moved_most": [task._asdict() for task in check.moved],
        "changed_settings": check.changed_settings,
    }


def _title(check: Check) -> str:
    before, after = check.baseline.scores, check.candidate.scores
    against = "" if before.method == after.method else f" against {before.method}"
    return f"{after.method}{against} on {after.env} {after.split}"


def _row(check: Check) -> list[str]:
    before, after = check.baseline.scores, check.candidate.scores
    return [
        _title(check),
        f"{len(before.seeds)}, {len(after.seeds)}",
        str(rate(before)),
        str(rate(after)),
        f"{check.change.difference:+.1f}",
        interval(check.change),
        f"{check.alarm_drop:.1f}",
        f"{check.detectable_drop:.1f}",
        _VERDICTS[check.verdict],
    ]


def _details(check: Check) -> list[str]:
    before, after = check.baseline.scores, check.candidate.scores
    notes = [f"{len(after.tasks)} tasks."]
    if names := dict.fromkeys(filter(None, (side.protocol_name for side in (before, after)))):
        notes += [f"Protocol: {' = '.join(names)}."]
    sides = {"baseline": before, "candidate": after}
    notes += [f"The {side}'s scores {UNRECORDED}" for side in sides if not sides[side].protocol]
    for side, scores in sides.items():
        if len(rates := seed_rates(scores)) > 1:
            notes += [f"The {side}'s seeds scored {', '.join(f'{r:.1f}' for r in rates)}."]
    if before.model and after.model and before.model != after.model:
        notes += [f"The model is {after.model}, and was {before.model}."]
    notes += [
        f"{key} is {new}, and was {old}." for key, (old, new) in check.changed_settings.items()
    ]
    parts = [f"### {markdown_text(_title(check))}"]
    if not (moved := check.moved):
        return [*parts, markdown_text(" ".join([*notes, "None of the tasks moved."]))]
    columns = [Column("Task", False), Column("Baseline"), Column("Candidate")]
    rows = [[task, f"{old:.0f}", f"{new:.0f}"] for task, old, new in moved]
    notes += ["These moved most, which for any one task may be chance:"]
    return [*parts, markdown_text(" ".join(notes)), Table(columns, rows).markdown()]
