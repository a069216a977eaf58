"""Under `torchrun`, rank 0 goes on with the command, and the others serve its learner."""

import atexit
import os
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.training.ranks import JoinedRanks

_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


@cache
def lead() -> "JoinedRanks | None":
    """Returns on rank 0 only. A process on its own gets None, and imports no torch."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return None
    if int(os.environ["RANK"]):
        _follow()
    ranks = _join() if int(os.environ["WORLD_SIZE"]) > 1 else None
    if ranks:
        atexit.register(ranks.dismiss)
    # Or a child process, such as vLLM's engine, would take itself for one of the ranks.
    for name in [name for name in os.environ if name.startswith("TORCHELASTIC_")]:
        del os.environ[name]
    for name in _VARIABLES:
        del os.environ[name]
    return ranks


def _follow() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # this rank ends when rank 0 does
    with Path(os.devnull).open("w") as null, redirect_stdout(null), redirect_stderr(null):
        ranks = _join()
        with ranks.following() as calls:
            from harness.experiment.learners import serve

            serve(ranks, calls)


def _join() -> "JoinedRanks":
    from harness.training.ranks import JoinedRanks

    if os.environ["LOCAL_WORLD_SIZE"] == os.environ["WORLD_SIZE"] and sys.platform == "linux":
        for library in ("GLOO", "NCCL"):
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
    return JoinedRanks(int(os.environ["LOCAL_RANK"]))
