"""`appworld`: the official tasks."""

import os
from functools import cache
from pathlib import Path

from harness.core.downloads import download, fetch
from harness.core.errors import HarnessError
from harness.core.types import Task
from harness.envs.appworld import layout, runtime, solutions
from harness.envs.appworld.environment import AppWorld, AppWorldSettings
from harness.envs.base import Splits

BUNDLE_URL = "https://s3.us-west-2.amazonaws.com/appworld.dev/data-0.1.0.bundle"
"""What `appworld download data` fetches. That command would delete a `data` folder first."""
_OTHERWISE = (
    "Set APPWORLD_ROOT to a folder in which `appworld download data` has run, or use appworld_lite."
)


class OfficialAppWorld(AppWorld):
    """AppWorld's official tasks."""

    splits = Splits("train", "dev", "test_normal")
    other_splits = ("test_challenge",)

    def __init__(self, settings: AppWorldSettings | None = None) -> None:
        super().__init__(settings)
        self._winning = cache(self._find_winning)

    def location(self) -> Path:
        named = os.environ.get("APPWORLD_ROOT")
        return Path(named).expanduser().resolve() if named else runtime.home() / "official"

    def make_data(self, root: Path) -> None:
        def attempt() -> None:
            runtime.call("unpack it", root, "data:unpack", download(BUNDLE_URL, root))
            if not (root / "data").is_dir():
                raise HarnessError("it holds no folder `data`")

        runtime.ensure()
        fetch("AppWorld's data", attempt, _OTHERWISE)

    def _reference_actions(self, task: Task) -> tuple[str, ...]:
        return self._winning(task)

    def _find_winning(self, task: Task) -> tuple[str, ...]:
        """The package verifies solutions with errors returned, whereas an agent's are raised."""
        for tolerant in (False, True):
            source, lease = layout.solution(self.root, task), self.pool.lease()
            actions = solutions.reference_actions(source, tolerant=tolerant)
            try:
                lease.call_now("open", task.id, False)
                for action in actions:
                    lease.call_now("step", action)
                if lease.call_now("grade")[0]:
                    return actions
            finally:
                lease.close()
        raise HarnessError(f"The solution of {task.id} does not pass its tests.")
