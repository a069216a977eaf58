"""Runs a study's cells, and reports on them."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.core.run_folder import RunFolder
from harness.experiment.cells import CellCommand, Place, ThisMachine
from harness.experiment.claim import say_stored
from harness.experiment.manifest import is_finished
from harness.experiment.reuse import stage_keys
from harness.experiment.study import Cell, Study


class Sweep(NamedTuple):
    finished: Sequence[Path]
    failed: Mapping[str, str]
    """Why, by the cell's name."""
    report: Path | None

    def __repr__(self) -> str:
        lines = [f"{len(self.finished)} of {len(self.finished) + len(self.failed)} cells finished."]
        lines += [f"{name} failed. {reason}" for name, reason in self.failed.items()]
        return "\n".join(lines + [f"Report: {self.report}"] * bool(self.report))


async def sweep(study: Study, out: Path, allow_code_change: bool = False) -> Sweep:
    from harness.reporting.report import write_report

    launches = {cell.name: CellCommand.of(cell, out, allow_code_change) for cell in study.cells}
    failed = await _run_cells(study, launches, _place(study, out), allow_code_change)
    finished = [launch.folder for name, launch in launches.items() if name not in failed]
    title = study.settings.title
    if failed:  # a report must not pass for that of the whole study
        title = (
            f"{title or 'Results'} (without {len(failed)} of {len(launches)} cells, which failed)"
        )
    report = write_report(finished, out / "report", title=title) if finished else None
    return Sweep(finished, failed, report)


def _place(study: Study, out: Path) -> Place:
    if study.settings.slurm is None:
        return ThisMachine(study)
    from harness.experiment.slurm import Cluster

    return Cluster(study, study.settings.slurm, out)


async def _run_cells(
    study: Study, launches: Mapping[str, CellCommand], place: Place, allow_code_change: bool
) -> dict[str, str]:
    def is_done(cell: Cell, any_code: bool = allow_code_change) -> bool:
        return is_finished(RunFolder(launches[cell.name].folder), cell.config, any_code)

    waiting = [cell for cell in study.cells if not is_done(cell)]
    if skipped := len(study.cells) - len(waiting):
        print(f"{skipped} of {len(study.cells)} cells had finished.", file=sys.stderr)
        names = launches.keys() - {cell.name for cell in waiting}
        say_stored([RunFolder(launches[name].folder) for name in names])
    lanes, slots = _lanes(waiting), asyncio.Semaphore(place.jobs)
    numbers, failed = iter(range(skipped + 1, len(study.cells) + 1)), {}
    for launch in (launches[cell.name] for cell in waiting):
        for folder in (launch.folder.parent, launch.log.parent):
            folder.mkdir(parents=True, exist_ok=True)
    for lane in lanes:
        place.queue([launches[cell.name] for cell in lane])

    async def follow(lane: Sequence[Cell]) -> None:
        async with slots:
            for cell in lane:
                log, outcome = launches[cell.name].log, "finished"
                if (status := await place.run(launches[cell.name])) or not is_done(cell, True):
                    failed[cell.name] = _reason(status, log)
                    outcome = f"failed. {failed[cell.name]} See {log}"
                print(f"[{next(numbers)}/{len(launches)}] {cell.name} {outcome}", file=sys.stderr)

    async with asyncio.TaskGroup() as tasks:
        for lane in lanes:
            tasks.create_task(follow(lane))
    return failed


def _lanes(cells: Sequence[Cell]) -> list[list[Cell]]:
    """Cells that begin with the same stage run one after another, so that they can share it."""
    lanes: defaultdict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        keys = stage_keys({"config": cell.config.model_dump(mode="json"), "hashes": {}})
        lanes[keys[0] if keys else cell.name].append(cell)
    return list(lanes.values())


def _reason(status: int | None, log: Path) -> str:
    if status and status < 0:
        return f"Killed by signal {-status}."
    lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
    return lines[-1] if lines else "It did not start."
