"""A PDDL action joined to its wording: when it applies, what it does and what it says."""

import re
from collections.abc import Mapping

from harness.envs.alfworld.facts import Facts, GameError, Query, Relation, Row, picker
from harness.envs.alfworld.grammar import Grammar, Names
from harness.envs.alfworld.pddl import Schema

# `{r}`, or `[{r.name | ...}]`: the action binds `r`, so that list has one item.
_SLOT = re.compile(r"\[\{(\w+)\.name\s*\|[^}]*\}\]|\{(\w+)\}")


class Action:
    def __init__(self, schema: Schema, grammar: Grammar) -> None:
        if schema.name not in grammar.actions:
            raise GameError(f"The grammar has no wording for the action {schema.name}.")
        template, feedback = grammar.actions[schema.name]
        parameters = tuple(schema.parameters)
        slots = tuple(f"?{listed or plain}" for listed, plain in _SLOT.findall(template))
        self._format = _SLOT.sub("{}", template)
        # Without DOTALL, a line break would make every way to split a long command be tried.
        self._pattern = re.compile("(.+)".join(map(re.escape, self._format.split("{}"))), re.DOTALL)
        self._slots = picker([parameters.index(slot) for slot in slots])
        self.verb = template.split()[0]
        self.usage = self._format.format(*(f"({schema.parameters[slot]})" for slot in slots))
        self.feedback = grammar.compile(feedback, parameters)

        self._every = [Query(a, (), parameters) for a in schema.precondition]
        self._named = [Query(a, slots, parameters) for a in schema.precondition]
        deletes_first = sorted(schema.effects, key=lambda effect: effect.literal.positive)
        self._effects = [
            (
                None if condition is None else [Query(a, parameters) for a in condition],
                literal,
                picker([parameters.index(term) for term in literal.terms]),
            )
            for condition, literal in deletes_first
        ]
        added, deleted = (
            {literal.predicate for _, literal in schema.effects if literal.positive == sign}
            for sign in (True, False)
        )
        self._may_undo_itself = added == deleted and not any(c for c, _ in schema.effects)

    def commands(self, facts: Facts, names: Names) -> list[str]:
        """Every command of this action that is admissible."""
        return [
            self._format.format(*[names[entity] for entity in self._slots(values)])
            for values in self._groundings(self._every, facts, ())
        ]

    def match(self, command: str, facts: Facts, ids: Mapping[str, str]) -> Row | None:
        """The values of the parameters, if `command` is one of `commands`."""
        found = self._pattern.fullmatch(command)
        if found is None:
            return None
        named = tuple(ids.get(name, "") for name in found.groups())
        return min(self._groundings(self._named, facts, named), default=None)

    def apply(self, facts: Facts, values: Row) -> Facts:
        after = Facts(facts)
        for condition, (predicate, _, positive), pick in self._effects:
            if condition is None or any(query.solve(facts, values) for query in condition):
                # TextWorld records a deleted fact as `not_...`, and the grammar reads those.
                gains, loses = predicate, f"not_{predicate}"
                if not positive:
                    gains, loses = loses, gains
                row = pick(values)
                if row not in after[gains]:
                    after[gains] = Relation(after[gains] | {row})
                if row in after[loses]:
                    after[loses] = Relation(after[loses] - {row})
        return after

    def _groundings(self, queries: list[Query], facts: Facts, given: Row) -> list[Row]:
        found = [values for query in queries for values in query.solve(facts, given)]
        if self._may_undo_itself:
            return [values for values in found if not self._undoes_itself(values)]
        return found

    def _undoes_itself(self, values: Row) -> bool:
        """Fast Downward drops an operator that adds just what it deletes: going where one is."""
        touched: dict[bool, set[tuple[str, Row]]] = {True: set(), False: set()}
        for _, literal, pick in self._effects:
            touched[literal.positive].add((literal.predicate, pick(values)))
        return touched[True] == touched[False]
