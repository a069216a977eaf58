"""What a finished run prints."""

import sys

from harness.core.run_folder import RunFolder
from harness.evaluation.scores import read_scores
from harness.evaluation.statistics import paired_difference, success_rate
from harness.experiment.method import SOLVER


def print_summary(folder: RunFolder) -> None:
    manifest, final = folder.read_manifest(), read_scores(folder.scores)
    _, tasks, samples = final.success.shape
    total = manifest["split_size"]
    scope = f"{tasks} tasks" if tasks == total else f"a subset of {tasks} of {total} tasks"
    model = manifest["config"]["model"]
    print(f"Success (%) of {model} on {final.env} {final.split}, {scope} x {samples} samples")
    if folder.base_scores.exists():
        base = read_scores(folder.base_scores)
        print(f"  before  {success_rate(base.success)}  base")
        print(f"  after   {success_rate(final.success)}  {final.method}")
        print(f"  change  {paired_difference(base, final)}")
    else:
        print(f"  {success_rate(final.success)}  {final.method}")
    if final.cut_short:
        limits = "agent.max_reply_tokens or agent.max_context"
        print(f"{final.cut_short} of {final.success.size} episodes failed by reaching {limits}.")
    print(f"Report: {folder.report}")
    metrics = folder.read_metrics()
    if metrics and not any(row.get(f"grad_norm/{SOLVER}") for row in metrics):
        print(
            "Warning: the solver learned nothing, as it never had a group of episodes with "
            f"unequal rewards. The transcripts are in {folder.episodes}.",
            file=sys.stderr,
        )
