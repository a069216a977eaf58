"""TextWorld's grammar: the commands' templates and the text of every observation."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from harness.envs.alfworld.facts import Facts, GameError, Literal, Query, Row

type Names = Mapping[str, str]
type Renderer = Callable[[Facts, Names, Row], str]
"""Gives text from the facts, the entities' names, and the values of the variables in scope."""

_RULES = re.compile(r'grammar\s*::\s*"""(.*?)"""', re.DOTALL)
_ACTION = re.compile(
    r'action (\w+)\s*\{\s*template\s*::\s*"(.*?)";\s*feedback\s*::\s*"(.*?)";', re.DOTALL
)
_SYMBOL = re.compile(
    r"\[\{(?P<item>[^|]*)\|(?P<given>[^}]*)\}\]|#(?P<rule>[^#]*)#|\{(?P<value>[^}]*)\}"
    r"|(?P<text>[^\[#{]+)|.",
    re.DOTALL,
)
_ATOM = re.compile(r"\s*(\w+)\(([^()]*)\)\s*")
_TERM = re.compile(r"\s*(?:'([^']*)'|(\w+)\.(?:(indefinite)|name(?: or \2\.id)?))\s*")


class Wording(NamedTuple):
    template: str
    feedback: str


class Grammar:
    def __init__(self, text: str) -> None:
        self._rules: dict[str, list[dict[str, str]]] = {}
        for block in _RULES.findall(text):
            for name, alternatives in json.loads(block).items():
                self._rules.setdefault(name, []).extend(alternatives)
        self.actions = {
            name.lower(): Wording(template, feedback)
            for name, template, feedback in _ACTION.findall(text)
        }
        self._rule = cache(self._compile_rule)

    def compile(self, text: str, scope: Row) -> Renderer:
        symbols = _SYMBOL.finditer(text.lstrip())  # TextWorld's parser skips leading space too
        return _concatenation([self._symbol(symbol, scope) for symbol in symbols])

    def _symbol(self, symbol: re.Match[str], scope: Row) -> Renderer:
        if symbol["text"]:
            return _constant(symbol["text"])
        if symbol["rule"]:
            return self._rule(symbol["rule"], scope)
        if symbol["value"]:
            return _value(symbol["value"], scope)
        if symbol["item"]:
            return self._list(symbol["item"].strip(), symbol["given"], scope)
        raise GameError(f"The engine does not implement this grammar: {symbol.string!r}.")

    def _compile_rule(self, name: str, scope: Row) -> Renderer:
        if name not in self._rules:
            raise GameError(f"The grammar has no rule #{name}#.")
        alternatives = [
            (
                Query(_conjunction(rule.get("condition", "")), scope),
                self.compile(rule["rhs"], scope),
            )
            for rule in self._rules[name]
        ]
        if "condition" not in self._rules[name][0]:
            return alternatives[0][1]

        def first_that_applies(facts: Facts, names: Names, values: Row) -> str:
            for condition, render in alternatives:
                if condition.solve(facts, values):
                    return render(facts, names, values)
            raise GameError(f"No alternative of #{name}# applies.")

        return first_that_applies

    def _list(self, item: str, given: str, scope: Row) -> Renderer:
        literals = _conjunction(given)
        variables = dict.fromkeys(term for literal in literals for term in literal.terms)
        inner = scope + tuple(variable for variable in variables if variable not in scope)
        query = Query(literals, scope, inner)
        render = self.compile(item, inner) if item.startswith("#") else _value(item, inner)
        empty, separator, last_separator = (
            self._rule(name, scope)
            for name in ("list_empty", "list_separator", "list_last_separator")
        )

        def listing(facts: Facts, names: Names, values: Row) -> str:
            items = [render(facts, names, row) for row in sorted(query.solve(facts, values))]
            if len(items) < 2:
                return items[0] if items else empty(facts, names, values)
            head = separator(facts, names, values).join(items[:-1])
            return head + last_separator(facts, names, values) + items[-1]

        return listing


def _conjunction(text: str) -> list[Literal]:
    literals = []
    for part in text.split("&") if text else ():
        atom = _ATOM.fullmatch(part)
        if atom is None:
            raise GameError(f"The engine does not implement this grammar condition: {text!r}.")
        terms = tuple("?" + term.partition(":")[0].strip() for term in atom[2].split(","))
        literals.append(Literal(atom[1], terms))
    return literals


def _value(expression: str, scope: Row) -> Renderer:
    """Names, articles and quoted text joined by `+`. Nothing in a game file is evaluated."""
    parts = []
    for source in expression.split("+"):
        term = _TERM.fullmatch(source)
        if term is None or (term[2] and f"?{term[2]}" not in scope):
            raise GameError(f"The engine does not implement this expression: {expression!r}.")
        quoted, variable, article = term.groups()
        if variable and not article:
            parts.append(_name(scope.index(f"?{variable}")))
        else:
            parts.append(_constant("a" if article else quoted))
    return _concatenation(parts)


def _constant(text: str) -> Renderer:
    return lambda facts, names, values: text


def _name(column: int) -> Renderer:
    return lambda facts, names, values: names[values[column]]


def _concatenation(parts: list[Renderer]) -> Renderer:
    if len(parts) == 1:
        return parts[0]
    return lambda facts, names, values: "".join([part(facts, names, values) for part in parts])
