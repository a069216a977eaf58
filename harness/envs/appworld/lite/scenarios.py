"""Scenarios are chains of steps. Those held out recombine what training teaches."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count
from random import Random
from typing import Any, NamedTuple

from harness.envs.appworld.lite.population import PEOPLE, Person
from harness.envs.appworld.lite.skills import DEEDS, LOOKUPS, Deed, Lookup, Slots, Step

type Scenario = tuple[str, ...]
"""Names of steps. A lookup feeds the next step's text or, if it is the last, is the question."""

CHAINS = {"train": 57, "dev": 15, "test": 25}
"""Training also has each step alone."""
TASKS_PER_SCENARIO = 3
_STEPS: dict[str, Step] = {**LOOKUPS, **DEEDS}
_WRITERS = [name for name, deed in DEEDS.items() if "{text}" in deed.wording]
_PRELUDE = (
    "me = apis.supervisor.show_profile()",
    "passwords = {p['account_name']: p['password'] "
    "for p in apis.supervisor.show_account_passwords()}",
)


class Part(NamedTuple):
    """One sentence of an instruction."""

    sentence: str
    code: list[str]


class Problem(NamedTuple):
    supervisor: Person
    parts: list[Part]
    ending: str
    answer: object
    changes: list[dict[str, Any]]
    side_effects: list[str]

    @property
    def instruction(self) -> str:
        return " ".join(part.sentence for part in self.parts)

    @property
    def solution(self) -> list[str]:
        return [*(line for part in self.parts for line in part.code), self.ending]


@cache
def scenarios() -> dict[str, list[Scenario]]:
    """No two have the same steps, in any order."""
    rng, chains = Random(0), dict[frozenset[str], Scenario]()
    deeds, lookups = list(DEEDS), list(LOOKUPS)
    shapes = [[deeds, deeds]] * 2 + [
        [lookups, _WRITERS],
        [deeds, lookups],
        [deeds] * 3,
        [deeds, lookups, _WRITERS],
    ]
    while len(chains) < sum(CHAINS.values()):
        chain = tuple(map(rng.choice, rng.choice(shapes)))
        if len({_STEPS[name].app for name in chain}) == len(chain):
            chains.setdefault(frozenset(chain), chain)
    drawn = iter(rng.sample(list(chains.values()), len(chains)))
    splits = {split: [next(drawn) for _ in range(size)] for split, size in CHAINS.items()}
    return splits | {"train": [(name,) for name in _STEPS] + splits["train"]}


def apps(scenario: Scenario) -> list[str]:
    return sorted({_STEPS[name].app for name in scenario} - {"supervisor"})


def problems(scenario: Scenario) -> Iterator[tuple[str, Problem]]:
    """Its tasks, by id. Each has another supervisor."""
    rng = Random(name := "-".join(scenario))
    for number, person in zip(count(1), rng.sample(PEOPLE, TASKS_PER_SCENARIO)):
        yield f"{name}_{number}", pose(scenario, person, rng)


def pose(scenario: Scenario, person: Person, rng: Random) -> Problem:
    problem = Problem(person, [], "apis.supervisor.complete_task()", None, [], [])
    code: list[str] = []
    found: tuple[str, object] | None = None
    for step in map(_STEPS.__getitem__, scenario):
        slots = Slots.draw(person, rng)
        fields = slots.fields()
        wording, value = found or (f"'{slots.word}'", slots.word)
        lines = step.code.format(**fields, text="str(value)" if found else wording).splitlines()
        if "access_token" in step.code:
            code += _login(step.app, [*problem.solution, *code])
        code += lines
        if isinstance(step, Lookup):
            found = step.wording.format(**fields), step.truth(slots)
        elif isinstance(step, Deed):
            problem.parts.append(Part(step.wording.format(**fields, text=wording), code))
            kind, model = step.change.split()
            record = {name: text.format(**fields, text=value) for name, text in step.record.items()}
            problem.changes.append({"kind": kind, "model": model, "record": record})
            problem.side_effects.extend(step.side_effects)
            code, found = [], None
    if not found:
        return problem
    problem.parts.append(Part(f"What is {found[0]}?", code))
    return problem._replace(ending="apis.supervisor.complete_task(answer=value)", answer=found[1])


def _login(app: str, earlier: Sequence[str]) -> list[str]:
    user = "phone_number" if app == "phone" else "email"
    login = f"apis.{app}.login(username=me['{user}'], password=passwords['{app}'])"
    return [*(line for line in _PRELUDE if line not in earlier), f"{app} = {login}['access_token']"]
