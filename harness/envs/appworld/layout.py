"""Reading a folder in AppWorld's official layout."""

import json
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError
from harness.core.types import Task

_MEASURES = {
    "difficulty": "difficulty",
    "num_api_calls": "api_calls",
    "num_solution_code_lines": "solution_lines",
    "num_apps": "app_count",
}


def tasks(root: Path, split: str) -> list[Task]:
    lines = _read(root / "data/datasets" / f"{split}.txt").splitlines()
    return [_task(root, split, line.strip().partition(":")[0]) for line in lines if line.strip()]


def solution(root: Path, task: Task) -> str:
    return _read(truth(root, task.id) / "compiled_solution.py")


def truth(root: Path, task_id: str) -> Path:
    return root / "data/tasks" / task_id / "ground_truth"


def _task(root: Path, split: str, task_id: str) -> Task:
    """A measure that the data lacks is left out."""
    folder = truth(root, task_id)
    metadata = _json(folder / "metadata.json")
    measures = {ours: metadata[n] for n, ours in _MEASURES.items() if metadata.get(n) is not None}
    measures["predicates"] = len(_json(folder / "test_data.json"))
    required = folder / "required_apps.json"
    apps = tuple(sorted(_json(required))) if required.exists() else ()
    kind = f"difficulty_{metadata.get('difficulty')}"
    return Task(task_id, split, kind, measures, scenario=task_id.partition("_")[0], apps=apps)


def _json(path: Path) -> Any:
    try:
        return json.loads(_read(path))
    except ValueError as error:
        raise HarnessError(f"{path} is not JSON: {error}.") from None


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except OSError as error:
        raise HarnessError(f"AppWorld's data is incomplete. {path}: {error.strerror}.") from None
