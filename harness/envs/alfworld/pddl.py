"""Reads the part of PDDL that the engine implements, and refuses the rest."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, chain, count, product
from operator import add, mul
from typing import Any, NamedTuple

from harness.envs.alfworld.facts import Facts, GameError, Literal, Relation, Row

type Expression = Any
"""A word, or a list of expressions."""
type Condition = tuple[tuple[Literal, ...], ...]
"""Alternatives, each a conjunction."""

MAX_ALTERNATIVES = 256
_COMMENT = re.compile(r";.*")


class ConditionalEffect(NamedTuple):
    condition: Condition | None
    literal: Literal


@dataclass(frozen=True)
class Schema:
    name: str
    parameters: Mapping[str, str]
    """Types by variable."""
    precondition: Condition
    effects: tuple[ConditionalEffect, ...]


@dataclass(frozen=True)
class Domain:
    arities: Mapping[str, int]
    schemas: tuple[Schema, ...]


@dataclass(frozen=True)
class Problem:
    facts: Facts
    types: Facts
    """Objects by `type_predicate`."""
    goal: Condition


def type_predicate(name: str) -> str:
    return f"type {name}"


def read_domain(text: str) -> Domain:
    arities = {"=": 2}
    schemas = []
    for head, *body in _sections(text):
        if head == ":predicates":
            arities |= {name: len(_typed(variables)) for name, *variables in body}
        elif head == ":action":
            schemas.append(_schema(body, arities))
        elif head == ":types":
            if set(_typed(body).values()) - {"object"}:
                raise _unsupported("a type hierarchy")
        elif head not in ("domain", ":requirements", ":functions"):
            raise _unsupported(head)
    return Domain(arities, tuple(schemas))


def read_problem(text: str, domain: Domain) -> Problem:
    facts: defaultdict[str, list[Row]] = defaultdict(list)
    types: defaultdict[str, list[Row]] = defaultdict(list)
    goal = None
    for head, *body in _sections(text):
        if head == ":objects":
            for name, kind in _typed(body).items():
                for ancestor in {kind, "object"}:
                    types[type_predicate(ancestor)].append((name,))
        elif head == ":init":
            for predicate, *terms in body:
                if predicate != "=":  # the value of a cost, which play never reads
                    _check_atom(predicate, terms, domain.arities)
                    facts[predicate].append(tuple(terms))
        elif head == ":goal":
            goal = _condition(body[0], {}, domain.arities, count())
        elif head not in ("problem", ":domain", ":metric"):
            raise _unsupported(head)
    if goal is None:
        raise GameError("The problem has no goal.")
    return Problem(_relations(facts), _relations(types), goal)


def _relations(rows: Mapping[str, list[Row]]) -> Facts:
    return Facts({predicate: Relation(found) for predicate, found in rows.items()})


def _sections(text: str) -> list[Expression]:
    """The parts of a `(define ...)`."""
    words = _COMMENT.sub("", text).lower().replace("(", " ( ").replace(")", " ) ").split()
    current: list[Expression] = []
    enclosing = []
    for word in words:
        if word == "(":
            enclosing.append(current)
            current = []
        elif word != ")":
            current.append(word)
        elif enclosing:
            finished, current = current, enclosing.pop()
            current.append(finished)
        else:
            raise GameError("The PDDL closes a bracket that it never opened.")
    if enclosing or len(current) != 1 or current[0][:1] != ["define"]:
        raise GameError("The PDDL is not one balanced (define ...).")
    return list(current[0][1:])


def _typed(words: list[Expression]) -> dict[str, str]:
    """Types by name, from `a b - type c`."""
    types: dict[str, str] = {}
    pending: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word != "-":
            pending.append(word)
            continue
        kind = next(remaining, None)
        if not isinstance(kind, str):
            raise _unsupported("either")
        types.update(dict.fromkeys(pending, kind))
        pending.clear()
    return types | dict.fromkeys(pending, "object")


def _schema(body: list[Expression], arities: Mapping[str, int]) -> Schema:
    parts = dict(zip(body[1::2], body[2::2], strict=True))
    for key in parts.keys() - {":parameters", ":precondition", ":effect"}:
        raise _unsupported(key)
    parameters = _typed(parts.get(":parameters", []))
    scope = {variable: variable for variable in parameters}
    alternatives = _condition(parts.get(":precondition", []), scope, arities, count())
    typing = _typing(parameters, scope)
    effects = tuple(_effects(parts[":effect"], None, scope, arities))
    return Schema(body[0], parameters, tuple(a + typing for a in alternatives), effects)


def _typing(types: Mapping[str, str], scope: Mapping[str, str]) -> tuple[Literal, ...]:
    # An undeclared type has no objects, as in Fast Downward. The official domain has one
    # (`location,`), which is why only a held object can be examined.
    return tuple(Literal(type_predicate(kind), (scope[name],)) for name, kind in types.items())


def _condition(
    formula: Expression, scope: Mapping[str, str], arities: Mapping[str, int], ids: Iterator[int]
) -> Condition:
    if not formula:
        return ((),)
    head, *body = formula
    if head == "exists":
        types = _typed(body[0])
        scope = {**scope, **{variable: f"{variable} {next(ids)}" for variable in types}}
        return tuple(a + _typing(types, scope) for a in _condition(body[1], scope, arities, ids))
    if head not in ("and", "or"):
        return ((_literal(formula, scope, arities),),)
    parts = [_condition(part, scope, arities, ids) for part in body]
    sizes = map(len, parts)
    if any(n > MAX_ALTERNATIVES for n in accumulate(sizes, add if head == "or" else mul)):
        raise _unsupported(f"a condition with over {MAX_ALTERNATIVES} alternatives")
    if head == "or":
        return tuple(chain(*parts))
    return tuple(tuple(chain(*choice)) for choice in product(*parts))


def _effects(
    formula: Expression,
    when: Condition | None,
    scope: Mapping[str, str],
    arities: Mapping[str, int],
) -> Iterator[ConditionalEffect]:
    head, *body = formula or ["and"]
    if head == "and":
        for part in body:
            yield from _effects(part, when, scope, arities)
    elif head == "when" and when is None:
        yield from _effects(body[1], _condition(body[0], scope, arities, count()), scope, arities)
    elif formula[:2] != ["increase", ["total-cost"]]:
        literal = _literal(formula, scope, arities)
        if not set(literal.terms) <= scope.keys():
            raise _unsupported("a constant in an effect")
        yield ConditionalEffect(when, literal)


def _literal(formula: Expression, scope: Mapping[str, str], arities: Mapping[str, int]) -> Literal:
    positive = formula[0] != "not"
    predicate, *terms = formula if positive else formula[1]
    _check_atom(predicate, terms, arities)
    for term in terms:
        if not isinstance(term, str):
            raise _unsupported("a numeric condition")
        if term.startswith("?") and term not in scope:
            raise GameError(f"The variable {term} is not declared.")
    return Literal(predicate, tuple(scope.get(term, term) for term in terms), positive)


def _check_atom(predicate: str, terms: list[Expression], arities: Mapping[str, int]) -> None:
    if predicate not in arities:
        raise _unsupported(f"({predicate} ...) here")
    if len(terms) != arities[predicate]:
        raise GameError(f"({predicate} ...) takes {arities[predicate]} arguments.")


def _unsupported(construct: str) -> GameError:
    return GameError(f"The engine does not implement this PDDL: {construct}.")
