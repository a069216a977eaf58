"""The backward slice of an episode's code, statement by statement."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from harness.core.types import Turn
from harness.envs.appworld.prompts import EXECUTE
from harness.envs.appworld.snapshot import ApiCall
from harness.envs.appworld.syntax import api_calls, literals, statements

_MUTATORS = {"append", "extend", "insert", "add", "update", "pop", "remove", "sort", "setdefault"}


@dataclass(eq=False)
class Statement:
    turn: int
    calls: list[ApiCall]
    """Those that it made."""
    needs: set["Statement"] = field(default_factory=set)


def backward_slice(turns: Sequence[Turn], is_end: Callable[[int, ApiCall], bool]) -> set[Statement]:
    """The statements that made the chosen calls, and all that their values came from."""
    waiting = [s for s in _graph(turns) if any(is_end(s.turn, call) for call in s.calls)]
    reached: set[Statement] = set()
    while waiting:
        if (statement := waiting.pop()) not in reached:
            reached.add(statement)
            waiting += statement.needs
    return reached


def _graph(turns: Sequence[Turn]) -> Iterator[Statement]:
    """A value flows through a variable, or is printed and later written out as a literal."""
    defined: dict[str, Statement] = {}
    printed: list[tuple[str, Statement]] = []
    typed: set[str] = set()
    calls_before = 0
    for index, turn in enumerate(turns):
        calls, calls_before = turn.state.calls[calls_before:], len(turn.state.calls)
        if not (turn.call and turn.call.tool == EXECUTE.name):
            continue
        trees = statements(turn.call.argument)
        named = [
            set() if isinstance(tree, ast.FunctionDef) else {api for api, _ in api_calls(tree)}
            for tree in trees
        ]
        # A call through a helper or an alias cannot be placed, so any other call may be it.
        unplaced = [call for call in calls if not any(call.api in apis for apis in named)]
        printers = []
        for tree, apis in zip(trees, named, strict=True):
            functions = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
            indirect = any(_root(function) != "apis" for function in functions)
            made = [call for call in calls if call.api in apis] + (unplaced if indirect else [])
            statement, (reads, writes) = Statement(index, made), _variables(tree)
            statement.needs = {defined[name] for name in reads if name in defined}
            values = {str(literal.value) for literal in literals(tree)}
            for value in filter(None, values - typed):
                sources = (by for text, by in reversed(printed) if _shows(text, value))
                statement.needs.update(islice(sources, 1))
            typed |= {value for value in values if not any(value in text for text, _ in printed)}
            defined |= dict.fromkeys(writes, statement)
            printers += [statement] if "print" in reads else []
            yield statement
        if turn.acted and printers:
            # One node for the output, or each later literal would need an edge to every print.
            printed.append((turn.observation, Statement(index, [], set(printers))))


def _shows(output: str, value: str) -> bool:
    """As whole words. Most values are absent, and compiling a pattern for each is slow."""
    return value in output and bool(re.search(rf"(?<!\w){re.escape(value)}(?!\w)", output))


def _variables(tree: ast.stmt) -> tuple[set[str], set[str]]:
    """The names that it reads from earlier statements, and those that it sets or alters."""
    reads, writes, local = set(), set(), set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Load()) | ast.AugAssign(ast.Name(name)):
                reads.add(name)
            case ast.Name(name) | ast.FunctionDef(name) | ast.ClassDef(name):
                writes.add(name)
            case ast.alias(name, alias):
                writes.add(alias or name)
            case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                writes.add(_root(node))
            case ast.Call(ast.Attribute(owner, method)) if method in _MUTATORS:
                writes.add(_root(owner))
            case ast.comprehension(target) | ast.For(target):
                local |= {n.id for n in ast.walk(target) if isinstance(n, ast.Name)}
            case ast.arg(name):
                local.add(name)
    return reads - local, writes if isinstance(tree, ast.For) else writes - local


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
