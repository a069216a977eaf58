"""The world and its tasks, as files in the official layout."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from harness.envs.appworld import layout, runtime
from harness.envs.appworld.lite import evaluation, population, scenarios
from harness.envs.appworld.lite.scenarios import Problem, Scenario
from harness.envs.appworld.syntax import api_calls, statements


class Blueprint(NamedTuple):
    files: dict[str, str]
    databases: dict[str, Any]
    """For `inside.data.generate`."""

    def build(self, root: Path) -> None:
        for name, text in self.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text, encoding="utf-8")
        runtime.call("generate appworld_lite", root, "data:generate", given=self.databases)


@cache
def blueprint() -> Blueprint:
    files, tasks = {}, {}
    for split, listed in scenarios.scenarios().items():
        posed = [(s, *task) for s in listed for task in scenarios.problems(s)]
        files[f"data/datasets/{split}.txt"] = "".join(f"{task_id}\n" for _, task_id, _ in posed)
        for scenario, task_id, problem in posed:
            folder, person = layout.truth(Path(), task_id), problem.supervisor
            files |= {str(folder / name): text for name, text in _truth(scenario, problem)}
            specs = {"instruction": problem.instruction}
            tasks[task_id] = {
                "specs": specs | {"supervisor": person.fields("email", "phone_number")},
                "rows": list(population.task_rows(person, problem.instruction)),
            }
    rows = list(population.shared_rows())
    return Blueprint(files, {"now": population.NOW, "rows": rows, "tasks": tasks})


def _truth(scenario: Scenario, problem: Problem) -> Iterator[tuple[str, str]]:
    code = "def solution(apis, requester):\n" + "".join(
        f"    {line}\n" for line in problem.solution
    )
    yield from {"solution.py": code, "compiled_solution.py": code}.items()
    yield "evaluation.py", Path(evaluation.__file__).read_text(encoding="utf-8")
    called, apps = [api for api, _ in api_calls(*statements(code))], scenarios.apps(scenario)
    failing = [evaluation.ANSWER, *map(evaluation.requirement, problem.changes)]
    labels = dict.fromkeys(failing, "no_op_fail") | {evaluation.NOTHING_ELSE: "no_op_pass"}
    documents = {
        "answer": problem.answer,
        "public_data": {},
        "private_data": {"changes": problem.changes, "side_effects": problem.side_effects},
        "required_apps": apps,
        "test_data": [{"requirement": text, "label": label} for text, label in labels.items()],
        "metadata": {
            "mode": "full",
            "difficulty": len(scenario),
            "num_apps": len(apps),
            "num_apis": len(set(called)),
            "num_api_calls": len(called),
            "num_solution_code_lines": len(problem.solution),
        },
    }
    yield from ((f"{name}.json", json.dumps(value)) for name, value in documents.items())
