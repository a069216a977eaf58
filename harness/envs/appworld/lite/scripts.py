"""`nano`'s corpus: players of mixed skill in every role, on training scenarios only.

It stands in for an instruction-tuned model, which knows the APIs but drops steps, calls the wrong
one, and stops early. Each script poses a scenario anew, so that names must be copied, not recalled.
"""

from collections.abc import Iterator, Sequence
from random import Random

from harness.core.types import Brief, Call, Task
from harness.envs.appworld.lite import scenarios
from harness.envs.appworld.lite.population import Person
from harness.envs.appworld.lite.scenarios import Problem
from harness.envs.appworld.prompts import EXECUTE, PROMPTS
from harness.envs.appworld.solutions import without_answer
from harness.envs.appworld.syntax import api_calls, statements
from harness.envs.base import FINISH, SUB_FINISH, Script

EARLY_SCRIPTS, LATE_SCRIPTS, LATE_FROM = 1200, 200, 0.9
"""Scripts are drawn from so few, and seen several times, because the engine is the larger cost."""
EARLY_SLIP, LATE_SLIP = 0.01, 0.08
"""The chance of erring at each line. As in ALFWorld, the noisy play comes last."""
PROPOSER_TURNS = 30


def write_script(scenes: dict[Person, Task], rng: Random, progress: float) -> Script:
    late = progress >= LATE_FROM
    rng = Random(f"{late} {rng.randrange(LATE_SCRIPTS if late else EARLY_SCRIPTS)}")
    person, slip = rng.choice(list(scenes)), LATE_SLIP if late else EARLY_SLIP
    roles = {_solve: 62, _solve_with_plan: 10, _propose: 25, _propose_in_one_shot: 3}
    (role,) = rng.choices(list(roles), list(roles.values()))
    return role(scenes[person], _draw(person, rng), rng, slip)


def _draw(person: Person, rng: Random) -> Problem:
    return scenarios.pose(rng.choice(scenarios.scenarios()["train"]), person, rng)


def _solve(scene: Task, problem: Problem, rng: Random, slip: float, shown: int = 0) -> Script:
    """Lines that a plan shows are followed without a slip."""
    plan, (*body, ending) = without_answer(problem.solution)[:shown], problem.solution
    brief = Brief(scene, hidden=True, goal=problem.instruction, plan=plan)
    lines = [*body[:shown], *_sloppily(body[shown:], problem, rng, slip), ending]
    return Script(brief, [Call(EXECUTE.name, line) for line in lines])


def _solve_with_plan(scene: Task, problem: Problem, rng: Random, slip: float) -> Script:
    return _solve(scene, problem, rng, slip, rng.randint(1, len(problem.solution)))


def _propose(scene: Task, problem: Problem, rng: Random, slip: float) -> Script:
    declares, calls = rng.random() < 0.8, []
    for part in problem.parts:
        calls += [Call(EXECUTE.name, line) for line in _sloppily(part.code, problem, rng, slip)]
        if part is problem.parts[-1] and problem.answer is not None:
            calls.append(Call(EXECUTE.name, problem.ending))
        elif declares:
            calls.append(Call(SUB_FINISH.name, part.sentence))
    brief = PROMPTS.proposer_brief(scene, PROPOSER_TURNS, subtasks=declares)
    return Script(brief, [*calls, Call(FINISH.name, problem.instruction)])


def _propose_in_one_shot(scene: Task, problem: Problem, rng: Random, slip: float) -> Script:
    last = [api for part in problem.parts for api, _ in api_calls(*statements(part.code[-1]))]
    text = f"{problem.instruction} Ends with: {'; '.join(f'{api}()' for api in last)}"
    return Script(PROMPTS.one_shot_brief(scene), [Call(FINISH.name, text)])


def _sloppily(lines: Sequence[str], problem: Problem, rng: Random, slip: float) -> Iterator[str]:
    for line in lines:
        error = rng.choice(["drop", "stray", "stop"]) if rng.random() < slip else None
        if error == "stop":
            return
        if error == "stray":
            yield rng.choice(_draw(problem.supervisor, rng).solution[:-1])
        if error != "drop":
            yield line
