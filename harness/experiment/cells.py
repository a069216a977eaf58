"""How one cell of a sweep is run here: as a `harness run` of its own."""

import asyncio
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from harness.envs.serving import after_parent
from harness.experiment.provenance import run_arguments
from harness.experiment.study import Cell, Study
from harness.models.locate import NANO

MAX_DEFAULT_JOBS = 8
_SWEEP = "HARNESS_SWEEP_PID"


class CellCommand(NamedTuple):
    command: list[str]
    folder: Path
    log: Path

    @classmethod
    def of(cls, cell: Cell, out: Path, allow_code_change: bool = False) -> "CellCommand":
        folder = out / "runs" / cell.name
        arguments = [
            *run_arguments(cell.config.chosen),
            f"--out={folder}",
            f"--reuse={folder.parent}",
            *["--allow-code-change"] * allow_code_change,
        ]
        log = out / "logs" / f"{cell.name}.log"
        return cls([sys.executable, "-P", "-m", "harness", *arguments], folder, log)


class Place(Protocol):
    """Where cells run."""

    jobs: int
    """How many at once."""

    def queue(self, lane: Sequence[CellCommand]) -> None:
        """These are about to be run, in this order."""

    async def run(self, launch: CellCommand) -> int | None:
        """The exit status, if it is known."""


class ThisMachine:
    def __init__(self, study: Study) -> None:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        # nano gains far more from a second run than from a second thread.
        small = all(c.config.model == NANO and c.config.device == "cpu" for c in study.cells)
        self.jobs = study.settings.jobs or (min(cores, MAX_DEFAULT_JOBS) if small else 1)
        threads = {"OMP_NUM_THREADS": str(max(cores // self.jobs, 1))} if self.jobs > 1 else {}
        self._environment = threads | dict(os.environ) | {_SWEEP: str(os.getpid())}

    def queue(self, lane: Sequence[CellCommand]) -> None:
        pass

    async def run(self, launch: CellCommand) -> int:
        with launch.log.open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                *launch.command,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._environment,
            )
        try:
            return await process.wait()
        except asyncio.CancelledError:
            process.terminate()
            await process.wait()
            raise


def end_with_sweep() -> None:
    """In a cell's process."""
    if sweep := os.environ.pop(_SWEEP, None):
        after_parent(int(sweep), lambda: os.kill(os.getpid(), signal.SIGTERM))
