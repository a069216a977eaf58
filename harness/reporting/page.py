"""A run's one-page, offline report."""

import base64
import json
from collections import Counter
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from harness.core.files import write_text
from harness.core.run_folder import RunFolder
from harness.evaluation.scores import Scores, read_scores
from harness.evaluation.statistics import (
    Rate,
    paired_difference,
    rates_by_kind,
    scenario_rate,
    score_shares,
    success_rate,
)
from harness.reporting.curves import draw_curves

PROPOSALS_PER_STEP = 4


def write_report(folder: RunFolder) -> None:
    manifest, metrics = folder.read_manifest(), folder.read_metrics()
    final = read_scores(folder.scores)
    base = read_scores(folder.base_scores) if folder.base_scores.exists() else None
    both = [scores for scores in (base, final) if scores]
    curves = draw_curves(metrics)
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("page.html").render(
        manifest=manifest,
        configuration=json.dumps(manifest["config"], indent=2),
        final=final,
        kinds=dict(sorted(Counter(final.kinds).items())),
        rows=[_column(scores.method, scores, scores.success) for scores in both]
        + [
            _column(f"{scores.method}: score", scores, shares)
            for scores in both
            if (shares := score_shares(scores)) is not None
        ],
        scenarios=[scenario_rate(scores) for scores in both if scores.scenarios],
        difference=paired_difference(base, final) if base else None,
        cost=folder.describe_cost(),
        curves=base64.b64encode(curves).decode() if curves else None,
        proposals=[] if manifest["confidential"] else _proposals(folder),
    )
    write_text(folder.report, page)


def _column(
    title: str, scores: Scores, shares: NDArray[np.float64]
) -> tuple[str, Rate, dict[str, Rate]]:
    return title, success_rate(shares), rates_by_kind(scores.kinds, shares)


def _proposals(folder: RunFolder) -> list[dict[str, Any]]:
    """Evenly spaced ones from the first, middle and last step, whatever their quality."""
    labels = folder.record_labels("proposals")
    chosen = []
    for label in sorted({labels[0], labels[len(labels) // 2], labels[-1]}) if labels else ():
        records = folder.read_records("proposals", label)
        spaced = records[:: max(1, len(records) // PROPOSALS_PER_STEP)][:PROPOSALS_PER_STEP]
        chosen += [record | {"step": int(label)} for record in spaced]
    return chosen
