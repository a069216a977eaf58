"""Immutable sets of facts, and conjunctive queries over them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from harness.core.errors import HarnessError

type Row = tuple[str, ...]
type Positions = tuple[int, ...]

MAX_LITERALS = 64
"""Planning a conjunction takes time in the cube of its length."""


class GameError(HarnessError):
    """A game file that is malformed, or that uses something the engine does not implement."""


class Relation(frozenset[Row]):
    """The facts of one predicate. States share it, and so its indexes, until it changes."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self._indexes: dict[Positions, dict[Row, list[Row]]] = {}

    def index(self, known: Positions) -> Mapping[Row, list[Row]]:
        """From the arguments at `known` to the remaining ones."""
        index = self._indexes.get(known)
        if index is None:
            index = self._indexes[known] = {}
            arity = len(next(iter(self), ()))
            key, rest = picker(known), picker([i for i in range(arity) if i not in known])
            for row in self:
                index.setdefault(key(row), []).append(rest(row))
        return index


class Facts(dict[str, Relation]):
    """Relations by predicate. Never changed once a state holds it."""

    def __missing__(self, predicate: str) -> Relation:
        return _EMPTY


_EMPTY = Relation()


class Literal(NamedTuple):
    predicate: str
    terms: Row
    """Variables start with `?`."""
    positive: bool = True


def picker(positions: Sequence[int]) -> Callable[[Row], Row]:
    """Like `itemgetter`, but the result is a tuple whatever its length."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Query:
    """A conjunction, planned once as a sequence of indexed joins and filters."""

    def __init__(self, literals: Sequence[Literal], given: Row, wanted: Row = ()) -> None:
        if len(literals) > MAX_LITERALS:
            raise GameError(f"The engine takes no conjunction of over {MAX_LITERALS} facts.")
        terms = dict.fromkeys(term for literal in literals for term in literal.terms)
        self._constants = tuple(term for term in terms if not term.startswith("?"))
        columns = [*given, *self._constants]
        self._steps: list[tuple[Literal, Positions | None, Callable[[Row], Row]]] = []
        remaining = list(literals)
        while remaining:
            literal = min(remaining, key=lambda candidate: _cost(candidate, columns))
            remaining.remove(literal)
            known = tuple(i for i, term in enumerate(literal.terms) if term in columns)
            new = [term for term in literal.terms if term not in columns]
            if new and (_only_filters(literal) or len(set(new)) < len(new)):
                raise GameError(f"The engine cannot bind {new[0]} in ({literal.predicate} ...).")
            key = picker([columns.index(literal.terms[i]) for i in known])
            self._steps.append((literal, known if new else None, key))
            columns += new
        self._wanted = picker([columns.index(variable) for variable in wanted])

    def solve(self, facts: Facts, given: Row = ()) -> list[Row]:
        """The wanted variables of every solution, in no particular order."""
        rows = [given + self._constants]
        for (predicate, _, positive), known, key in self._steps:
            if known is not None:
                index = facts[predicate].index(known)
                rows = [row + rest for row in rows for rest in index.get(key(row), ())]
            elif predicate == "=":
                rows = [row for row in rows if (len(set(key(row))) == 1) == positive]
            else:
                relation = facts[predicate]
                rows = [row for row in rows if (key(row) in relation) == positive]
            if not rows:
                return rows
        return list(map(self._wanted, rows))


def _only_filters(literal: Literal) -> bool:
    return not literal.positive or literal.predicate == "="


def _cost(literal: Literal, bound: Sequence[str]) -> int:
    """Filters first, then indexed joins, then scans."""
    free = sum(term not in bound for term in literal.terms)
    if not free:
        return 0
    if _only_filters(literal):
        return 3
    return 1 if free < len(literal.terms) else 2
