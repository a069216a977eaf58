"""What a run needs of an environment's tools, tasks and scores. Each gives the flaw, if any."""

from numbers import Real

from harness.core.errors import HarnessError
from harness.core.rows import column_name
from harness.core.types import SCORE_COLUMNS, Observation, Task, Tool


def tool_flaw(tool: Tool) -> str:
    for field in ("name", "description", "parameter"):
        if not isinstance(value := getattr(tool, field), str):
            return f"A tool's {field} is one string, not {value!r}."
    return ""


def task_flaw(task: Task) -> str:
    if not isinstance(task.id, str) or not task.id.strip():
        return f"A task's id is a string that is not blank, unlike {task.id!r}."
    for name in task.measures:
        if not isinstance(name, str) or column_name(name) in SCORE_COLUMNS:
            return f"Rename the measure {name!r} of {task.id}: scores.csv cannot take that column."
    return ""


def observation_flaw(observation: Observation) -> str:
    score = observation.score
    if not isinstance(observation.text, str):
        return f"An observation's text is a string, not a {type(observation.text).__name__}."
    if score is not None and not (isinstance(score, Real) and -100 <= score <= 100):
        return f"An observation's score is {score!r}, not a number from -100 to 100."
    return ""


def refuse(flaw: str) -> None:
    if flaw:
        raise HarnessError(flaw)
