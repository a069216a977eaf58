"""Of several ranks, rank 0 goes on with the command, and the others serve its learner."""

import atexit
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

from harness.core.errors import HarnessError
from harness.core.files import scratch

if TYPE_CHECKING:
    from harness.training.ranks import JoinedRanks

START_TIMEOUT = timedelta(minutes=15)
_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_started: list["JoinedRanks"] = []


@cache
def lead() -> "JoinedRanks | None":
    """Under `torchrun`, returns on rank 0 only. A process on its own gets None, and no torch."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return None
    one_node = os.environ["LOCAL_WORLD_SIZE"] == os.environ["WORLD_SIZE"]
    join = partial(_join, int(os.environ["LOCAL_RANK"]), one_node=one_node)
    if int(os.environ["RANK"]):
        _follow(join)
    ranks = join() if int(os.environ["WORLD_SIZE"]) > 1 else None
    if ranks:
        atexit.register(ranks.dismiss)
    # Or a child process, such as vLLM's engine, would take itself for one of the ranks.
    for name in [name for name in os.environ if name.startswith("TORCHELASTIC_")]:
        del os.environ[name]
    for name in _VARIABLES:
        del os.environ[name]
    return ranks


def start_ranks(count: int) -> "JoinedRanks | None":
    """`torchrun`'s, or else this many on this machine, which last as long as this process."""
    if (ranks := lead()) or count == 1:
        return ranks
    if not _started:
        held = ExitStack()
        atexit.register(held.close)
        meeting = str(held.enter_context(scratch()) / "store")
        for rank in range(1, count):
            code = f"import {__name__} as m; m.follow_parent({rank}, {count}, {meeting!r})"
            follower = subprocess.Popen([sys.executable, "-P", "-c", code], stdin=subprocess.PIPE)
            atexit.register(follower.communicate)
        _started.append(_meet(0, count, meeting))
        atexit.register(_started[0].dismiss)
    if _started[0].size != count:
        raise HarnessError(f"This process has {_started[0].size} ranks already. Start another.")
    return _started[0]


def follow_parent(rank: int, count: int, meeting: str) -> None:
    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
        os._exit(0)

    Thread(target=end_with_parent, daemon=True).start()
    _follow(partial(_meet, rank, count, meeting))


def _follow(join: Callable[[], "JoinedRanks"]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # this rank ends when rank 0 does
    with Path(os.devnull).open("w") as null, redirect_stdout(null), redirect_stderr(null):
        ranks = join()
        with ranks.following() as calls:
            from harness.experiment.learners import serve

            serve(ranks, calls)


def _meet(rank: int, count: int, meeting: str) -> "JoinedRanks":
    """Through a file, as torch's own rendezvous would listen on every interface."""
    from torch.distributed import FileStore  # type: ignore[attr-defined]

    store = FileStore(meeting, count)
    store.set(f"started{rank}", "")
    store.wait([f"started{other}" for other in range(count)], START_TIMEOUT)
    return _join(rank, one_node=True, store=store, rank=rank, world_size=count)


def _join(local_rank: int, /, *, one_node: bool, **meeting: Any) -> "JoinedRanks":
    from harness.training.ranks import JoinedRanks

    if one_node and sys.platform == "linux":
        for library in ("GLOO", "NCCL"):
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
    return JoinedRanks(local_rank, **meeting)
