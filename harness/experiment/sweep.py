"""Runs a study's cells, each as a `harness run` of its own, and reports on them."""

import asyncio
import os
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.core.run_folder import RunFolder
from harness.experiment.manifest import is_finished
from harness.experiment.provenance import run_arguments
from harness.experiment.reuse import stage_keys
from harness.experiment.study import Cell, Study
from harness.models.locate import NANO

MAX_DEFAULT_JOBS = 8


class Sweep(NamedTuple):
    finished: Sequence[Path]
    failed: Mapping[str, str]
    """The last line of each failed cell's log."""
    report: Path | None

    def __repr__(self) -> str:
        lines = [f"{len(self.finished)} of {len(self.finished) + len(self.failed)} cells finished."]
        lines += [f"{name} failed. {reason}" for name, reason in self.failed.items()]
        return "\n".join(lines + [f"Report: {self.report}"] * bool(self.report))


async def sweep(study: Study, out: Path) -> Sweep:
    from harness.reporting.report import write_report

    runner = _Runner(study, out)
    async with asyncio.TaskGroup() as tasks:
        for lane in _lanes(study.cells):
            tasks.create_task(runner.run(lane))
    finished = [out / "runs" / cell.name for cell in study.cells if cell.name not in runner.failed]
    title = study.settings.title or "Results"
    if runner.failed:  # a report must not pass for that of the whole study
        title += f" (without {len(runner.failed)} of {len(study.cells)} cells, which failed)"
    report = write_report(finished, out / "report", title=title) if finished else None
    return Sweep(finished, runner.failed, report)


def _lanes(cells: Sequence[Cell]) -> list[list[Cell]]:
    """Cells that begin with the same stage run one after another, so that they can share it."""
    lanes: defaultdict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        keys = stage_keys({"config": cell.config.model_dump(mode="json"), "hashes": {}})
        lanes[keys[0] if keys else cell.name].append(cell)
    return list(lanes.values())


class _Runner:
    def __init__(self, study: Study, out: Path) -> None:
        self._out, self._total, self._done = out, len(study.cells), 0
        self.failed: dict[str, str] = {}
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        # nano gains far more from a second run than from a second thread.
        small = all(c.config.model == NANO and c.config.device == "cpu" for c in study.cells)
        jobs = study.settings.jobs or (min(cores, MAX_DEFAULT_JOBS) if small else 1)
        self._slots = asyncio.Semaphore(jobs)
        threads = {"OMP_NUM_THREADS": str(max(cores // jobs, 1))} if jobs > 1 else {}
        self._environment = threads | dict(os.environ)

    async def run(self, lane: Sequence[Cell]) -> None:
        async with self._slots:
            for cell in lane:
                outcome = await self._run(cell)
                self._done += 1
                print(f"[{self._done}/{self._total}] {cell.name} {outcome}", file=sys.stderr)

    async def _run(self, cell: Cell) -> str:
        runs, log = self._out / "runs", self._out / "logs" / f"{cell.name}.log"
        if is_finished(RunFolder(runs / cell.name), cell.config):
            return "had finished"
        arguments = [
            *run_arguments(cell.config.chosen),
            f"--out={runs / cell.name}",
            f"--reuse={runs}",
        ]
        for folder in (runs, log.parent):
            folder.mkdir(parents=True, exist_ok=True)
        started = time.monotonic()
        with log.open("ab") as output:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "harness", *arguments),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self._environment,
            )
            try:
                status = await process.wait()
            except asyncio.CancelledError:
                process.terminate()
                await process.wait()
                raise
        if not status:
            return f"finished in {time.monotonic() - started:.0f} s"
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        self.failed[cell.name] = f"Killed by signal {-status}." if status < 0 else last_line
        return f"failed. {self.failed[cell.name]} See {log}"
