"""Plays a `game.tw-pddl` as the official engine does. States are immutable: keep one to fork."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from harness.envs.alfworld.actions import Action
from harness.envs.alfworld.facts import Facts, GameError, Query
from harness.envs.alfworld.grammar import Grammar
from harness.envs.alfworld.pddl import read_domain, read_problem

NOTHING_HAPPENS = "Nothing happens."
_TASK = re.compile(r'Your task is to: (?:[^"\\]|\\.)*')
_TASK_MARK = "\ue000"


class Rules:
    """A domain and its grammar, compiled once for all the games that share them."""

    def __init__(self, domain: str, grammar: str) -> None:
        self.domain = read_domain(domain)
        wording = Grammar(grammar)
        self.intro = wording.compile("#intro#", ())
        self.by_verb: dict[str, list[Action]] = {}
        for schema in self.domain.schemas:
            action = Action(schema, wording)
            self.by_verb.setdefault(action.verb, []).append(action)
        self.actions = [action for actions in self.by_verb.values() for action in actions]


_rules = lru_cache(maxsize=8)(Rules)


class Game:
    def __init__(self, source: Mapping[str, Any]) -> None:
        try:
            task = _TASK.search(source["grammar"])
            if task is None:
                raise GameError("The grammar states no task.")
            grammar = source["grammar"].replace(task[0], _TASK_MARK)
            self.rules = _rules(source["pddl_domain"], grammar)
            problem = read_problem(source["pddl_problem"], self.rules.domain)
            self._goal = [Query(alternative, ()) for alternative in problem.goal]
            sentence = json.loads(f'"{task[0]}"')
            self.names = _display_names(
                {entity for rows in problem.facts.values() for row in rows for entity in row}
            )
            self.start = Facts(problem.facts | problem.types)
            intro = self.rules.intro(self.start, self.names, ())
        except (LookupError, AttributeError, TypeError, ValueError, RecursionError) as error:
            raise GameError(f"The game is malformed ({error!r}).") from error
        self.ids = {name: entity for entity, name in self.names.items()}
        self.opening = intro.replace(_TASK_MARK, sentence)

    def step(self, state: Facts, command: str) -> tuple[str, Facts]:
        """The observation and the next state, which is `state` itself if nothing happened."""
        command = command.strip()
        for action in self.rules.by_verb.get(command.partition(" ")[0], ()):
            values = action.match(command, state, self.ids)
            if values is not None:
                state = action.apply(state, values)
                return action.feedback(state, self.names, values), state
        return NOTHING_HAPPENS, state

    def admissible(self, state: Facts) -> list[str]:
        actions = self.rules.actions
        return sorted({c for action in actions for c in action.commands(state, self.names)})

    def won(self, state: Facts) -> bool:
        return any(query.solve(state) for query in self._goal)


def kind_of(entity: str) -> str:
    """The type in an entity's display name, from its raw id."""
    return entity.partition("_bar_")[0] + ("basin" if "basin" in entity else "")


def _display_names(entities: Iterable[str]) -> dict[str, str]:
    """Instances of a type are numbered downward in the order of their raw ids."""
    names = {}
    numbered: Counter[str] = Counter()
    for entity in sorted(entities, reverse=True):
        if "_bar_" in entity:
            kind = kind_of(entity)
            numbered[kind] += 1
            names[entity] = f"{kind} {numbered[kind]}"
        else:
            names[entity] = f"{entity} "
    return names
