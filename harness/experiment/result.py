"""A finished run's figures, read from its folder."""

from dataclasses import dataclass
from pathlib import Path

from harness.core.run_folder import RunFolder
from harness.core.stored_forms import damaged
from harness.core.stored_run import StoredRun
from harness.evaluation.score_file import read_scores
from harness.evaluation.statistics import Difference, Rate, difference, rate
from harness.experiment.method import SOLVER


@dataclass(frozen=True, repr=False)
class Result:
    folder: Path
    report: Path
    success: Rate
    base: Rate | None
    """None where only a base model was scored."""
    change: Difference | None
    metrics: list[dict[str, float]]
    """One row a step."""
    summary: str
    warnings: list[str]

    def __repr__(self) -> str:
        return self.summary


def read_result(folder: RunFolder) -> Result:
    run, (final, *others) = StoredRun(folder), read_scores(folder.scores)
    if others:
        raise damaged(folder.scores, "it holds more than one method or protocol")
    manifest, metrics = run.manifest, run.metrics
    base = read_scores(folder.base_scores)[0] if folder.base_scores.exists() else None
    after, before = rate(final), rate(base) if base else None
    change = difference(base, final) if base else None

    _, tasks, samples = final.success.shape
    total, model = manifest["split_size"], manifest["config"]["model"]
    scope = f"{tasks} tasks" if tasks == total else f"a subset of {tasks} of {total} tasks"
    lines = [f"Success (%) of {model} on {final.env} {final.split}, {scope} x {samples} samples"]
    if base:
        lines += [f"  before  {before}  base", f"  after   {after}  {final.method}"]
        lines += [f"  change  {change}"]
    else:
        lines += [f"  {after}  {final.method}"]
    both = [scores for scores in (base, final) if scores]
    if means := [str(rate(partial)) for s in both if (partial := s.partial_credit())]:
        lines += [f"  score   {' to '.join(means)}  the benchmark's own, out of 100"]
    if means := [str(rate(whole)) for s in both if (whole := s.whole_scenarios())]:
        lines += [f"  SGC     {' to '.join(means)}  whole scenarios; success is TGC"]
    if shares := [f"{share:.1f}%" for s in both if (share := s.invalid_share) is not None]:
        lines += [f"  invalid_actions  {' to '.join(shares)} of turns"]
    lines += [f"  protocol  {final.protocol_name}"] * bool(final.protocol_name)
    if cost := str(run.cost):
        lines += [f"  cost    {cost}"]
    if final.cut_short:
        limits = "agent.max_reply_tokens or agent.max_context"
        lines += [
            f"{final.cut_short} of {final.success.size} episodes failed by reaching {limits}."
        ]
    if manifest.get("earlier_code"):
        lines += [f"The run was resumed across a change of code: {run.code}."]
    if folder.faults.exists():
        faults = folder.faults.read_bytes().count(b"\n")
        lines += [f"Faults retried, none of them scored: {faults}. See {folder.faults}"]
    lines += [f"Report: {folder.report}"]

    warnings = [
        f"stage {number}, {stage['label']}, got no step of so small a budget."
        for number, stage in enumerate(manifest["config"]["stages"], start=1)
        if not any(row.get("stage") == number for row in metrics)
    ]
    if metrics and not any(row.get(f"grad_norm/{SOLVER}") for row in metrics):
        warnings.append(
            "the solver learned nothing, as it never had a group of episodes with "
            f"unequal rewards. The transcripts are in {folder.episodes}."
        )
    summary = "\n".join(lines)
    return Result(folder.path, folder.report, after, before, change, metrics, summary, warnings)
