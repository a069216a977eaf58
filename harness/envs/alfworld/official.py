"""`alfworld`: the official games."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from pydantic import Field

from harness.core.errors import HarnessError
from harness.core.files import atomic
from harness.core.types import Task
from harness.envs.alfworld.environment import AlfWorld, AlfWorldSettings
from harness.envs.alfworld.facts import GameError
from harness.envs.base import Finding, Splits

SPLITS = Splits("train", "valid_seen", "valid_unseen")
GAME_FILE = "game.tw-pddl"


class OfficialSettings(AlfWorldSettings):
    url: str = Field(
        "https://github.com/alfworld/alfworld/releases/download/0.4.0/json_2.1.2_tw-pddl.zip",
        description="Where to download the games if `ALFWORLD_DATA` has none.",
    )


class OfficialAlfWorld(AlfWorld):
    """The official ALFWorld games."""

    settings_type = OfficialSettings
    splits = SPLITS
    needs_consent = ("url",)

    def __init__(self, settings: OfficialSettings | None = None) -> None:
        super().__init__(settings)
        data = os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld"
        self._root = Path(data).expanduser() / "json_2.1.1"
        self._checked: set[str] = set()

    def task(self, task_id: str) -> Task:
        """Needs only this one game on disk."""
        for task in (task for split in SPLITS for task in pinned_tasks(split)):
            if task.id == task_id:
                self._require([task])
                return task
        example = pinned_tasks(SPLITS.validation)[0].id
        raise HarnessError(f"There is no task {task_id!r}. An id looks like {example}.")

    def diagnose(self) -> Iterator[Finding]:
        tasks = [task for split in SPLITS for task in pinned_tasks(split)]
        found = sum((self._root / task.id / GAME_FILE).is_file() for task in tasks)
        mend = "point ALFWORLD_DATA at a full copy" if found else "harness data alfworld"
        yield Finding(f"{found} of {len(tasks)} games in {self._root}", found == len(tasks), mend)

    def source(self, task: Task) -> Mapping[str, Any]:
        try:
            return dict(json.loads((self._root / task.id / GAME_FILE).read_bytes()))
        except (ValueError, TypeError) as error:
            raise GameError(f"{GAME_FILE} is not a JSON object ({error}).") from error

    def _tasks(self, split: str) -> Sequence[Task]:
        if split not in self._checked:
            self._require(pinned_tasks(split))
            self._checked.add(split)
        return pinned_tasks(split)

    def _require(self, tasks: Sequence[Task]) -> None:
        if not self._root.exists():
            _download(self.settings.url, self._root)
        missing = [task.id for task in tasks if not (self._root / task.id / GAME_FILE).is_file()]
        if missing:
            raise HarnessError(
                f"{self._root} lacks {len(missing)} of the {len(tasks)} official games needed, "
                f"such as {missing[0]}. Point ALFWORLD_DATA at a full copy, or at an empty "
                "folder to download one."
            )


@cache
def pinned_tasks(split: str) -> tuple[Task, ...]:
    """The games that the official loader keeps: solvable, and neither movable nor sliced."""
    listing = Path(__file__).with_name("task_lists") / f"{split}.txt"
    names = listing.read_text(encoding="utf-8").split()
    return tuple(Task(f"{split}/{name}", split, name.partition("-")[0]) for name in names)


def _download(url: str, root: Path) -> None:
    import pooch
    from filelock import FileLock

    root.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(root.with_name("download.lock")), tempfile.TemporaryDirectory() as scratch:
        if root.exists():
            return
        archive = Path(scratch) / "games.zip"
        print(f"Downloading the ALFWorld games to {root}", file=sys.stderr)
        try:
            pooch.HTTPDownloader()(url, archive, None)
            with ZipFile(archive) as games, atomic(root) as folder:
                _unpack(games, folder)
        except (OSError, BadZipFile) as error:
            raise HarnessError(
                f"Could not download the ALFWorld games from {url} ({error}). Point "
                "ALFWORLD_DATA at a copy, or use --env alfworld_lite."
            ) from error


def _unpack(games: ZipFile, folder: Path) -> None:
    """Paths come from the pinned lists, so that the archive cannot choose where it writes."""
    members = {"/".join(name.split("/")[-4:]): name for name in games.namelist()}
    for task in (task for split in SPLITS for task in pinned_tasks(split)):
        path = f"{task.id}/{GAME_FILE}"
        if path not in members:
            raise BadZipFile(f"it lacks {path}")
        (folder / task.id).mkdir(parents=True)
        (folder / path).write_bytes(games.read(members[path]))
