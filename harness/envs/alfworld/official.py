"""`alfworld`: the official games."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from pydantic import Field

from harness.core.downloads import download, fetch
from harness.core.errors import HarnessError
from harness.core.files import once
from harness.core.types import Task
from harness.envs.alfworld.environment import AlfWorld, AlfWorldSettings
from harness.envs.alfworld.facts import GameError
from harness.envs.base import Finding, Splits

SPLITS = Splits("train", "valid_seen", "valid_unseen")
GAME_FILE = "game.tw-pddl"
_OTHERWISE = "Point ALFWORLD_DATA at a copy, or use --env alfworld_lite."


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
        with once(self._root, "a copy of the ALFWorld games") as made:
            if made:
                url = self.settings.url
                fetch(f"the ALFWorld games from {url}", partial(_download, url, made), _OTHERWISE)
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


def _download(url: str, folder: Path) -> None:
    """Paths come from the pinned lists, so that the archive cannot choose where it writes."""
    with ZipFile(download(url, folder.parent)) as games:
        members = {"/".join(name.split("/")[-4:]): name for name in games.namelist()}
        for task in (task for split in SPLITS for task in pinned_tasks(split)):
            path = f"{task.id}/{GAME_FILE}"
            if path not in members:
                raise BadZipFile(f"it lacks {path}")
            (folder / task.id).mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(games.read(members[path]))
