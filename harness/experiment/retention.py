"""Whether training cost general ability: a run's base and adapter, through lm-eval."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import HarnessError
from harness.core.extras import require_extra
from harness.core.plugins import plugin_file
from harness.core.run_folder import RunFolder
from harness.core.stored_run import StoredRun
from harness.envs.base import environment_type
from harness.evaluation.retention import add_retention, retention_scores
from harness.evaluation.statistics import Difference, Rate, difference, rate
from harness.experiment.claim import hold
from harness.experiment.config import Config, stored_config
from harness.experiment.layers import validate
from harness.experiment.nano import nano_folder
from harness.experiment.start import find_start, finished_adapter
from harness.models.locate import NANO, model_folder, weights_hash
from harness.reporting.report import write_report


class Retained(NamedTuple):
    task: str
    items: int
    base: Rate
    trained: Rate
    change: Difference


class Retention(NamedTuple):
    tasks: Sequence[Retained]
    report: Path

    def __repr__(self) -> str:
        lines = [
            f"{task}, {items:,} items: {base.mean:.1f} to {trained.mean:.1f}, {change}"
            for task, items, base, trained, change in self.tasks
        ]
        return "\n".join([*lines, f"Report: {self.report}"])


def retention(
    folder: RunFolder, tasks: Sequence[str], limit: int | None, device: str | None
) -> Retention:
    if limit is not None and limit < 1:
        raise HarnessError("The limit must be at least 1.")
    config = stored_config(folder)
    if not finished_adapter(folder).is_dir():
        raise HarnessError(f"{folder.path} trained no adapter, so there is no change to measure.")
    config = validate(Config, config.model_dump() | {"device": device or config.device})
    start, model = find_start(folder.path, config.learner), _model(config)
    start.require_model(config.model, weights_hash(model))
    require_extra("retention", "lm_eval", "langdetect")
    from harness.experiment.abilities import measure

    with hold(folder):
        measured = []
        for ability, outcomes in measure(config, model, start.adapter, tasks, limit):
            add_retention(folder, ability, outcomes)
            measured.append(ability)
        write_report([folder.path], folder.report.parent, form="page")
    scores, rows = retention_scores({"trained": [StoredRun(folder)]}), []
    for ability in measured:
        base, trained = scores[ability].values()
        figures = rate(base), rate(trained), difference(base, trained)
        rows.append(Retained(ability.task, len(base.tasks), *figures))
    return Retention(rows, folder.report)


def _model(config: Config) -> Path:
    if config.model != NANO:
        return model_folder(config.model)
    if plugin_file(config.env):  # the folder may be a stranger's
        raise HarnessError("Finding this run's nano would run its environment's file.")
    return nano_folder(environment_type(config.env).nano)
