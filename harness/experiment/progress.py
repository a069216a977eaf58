"""A progress bar on standard error; in a log file, a line now and then."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

LOG_SECONDS = 15


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `advance(status="", reached=None)`, which goes on by one unless told how far."""
    console = Console(stderr=True)
    columns = (
        TextColumn(title, markup=False),
        BarColumn(20),
        TextColumn("{task.description}", markup=False),
    )
    started = logged = time.monotonic()
    already = done
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task(f"{done}/{total}", total=total, completed=done)

        def advance(status: str = "", reached: int | None = None) -> None:
            nonlocal done, logged
            done, now = done + 1 if reached is None else reached, time.monotonic()
            pace = (now - started) / max(done - already, 1)
            left = timedelta(seconds=round(pace * (total - done)))
            line = "  ".join(filter(None, [f"{done}/{total}", status, f"{left} left"]))
            bar.update(task, completed=done, description=line)
            if not console.is_terminal and (now - logged > LOG_SECONDS or done == total):
                console.out(f"{title}: {line}", highlight=False)
                logged = now

        yield advance
