"""From a task's solution to reference actions, and from actions to a plan."""

import ast
from collections.abc import Sequence
from math import ceil

from harness.core.errors import HarnessError
from harness.envs.appworld.protocol import COMPLETE
from harness.envs.appworld.syntax import api_calls, literals, statements

MAX_ACTIONS = 25
"""Well inside the turn limits of training."""


def reference_actions(source: str, *, tolerant: bool = False) -> tuple[str, ...]:
    """An action for each statement that calls an API, with the statements that lead up to it.

    `tolerant` calls return their errors instead of raising them.
    """
    module = statements(source)
    main = next(
        (s for s in module if isinstance(s, ast.FunctionDef) and s.name == "solution"), None
    )
    if main is None:
        raise HarnessError("A compiled_solution.py defines no `solution`.")
    for _, call in api_calls(ast.Module(module, [])) if tolerant else ():
        if all(keyword.arg != "raise_on_failure" for keyword in call.keywords):
            call.keywords.append(ast.keyword("raise_on_failure", ast.Constant(False)))
    if _returns(main):
        return ("\n".join([*map(ast.unparse, module), "solution(apis, requester)"]),)
    actions, waiting = [], []
    for statement in [*(s for s in module if s is not main), *main.body]:
        waiting.append(ast.unparse(statement))
        if any(api_calls(statement)):
            actions.append("\n".join(waiting))
            waiting = []
    size = ceil(len(actions) / MAX_ACTIONS) or 1
    return tuple("\n".join(actions[n : n + size]) for n in range(0, len(actions), size))


def without_answer(actions: Sequence[str]) -> tuple[str, ...]:
    """The answer becomes `...`, and so does any literal that spells it. Comments are dropped."""
    trees = [ast.Module(statements(action), []) for action in actions]
    assigned = {
        target.id: node.value
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    spelt: set[str] = set()
    for call in (call for tree in trees for api, call in api_calls(tree) if api == COMPLETE):
        for keyword in call.keywords:
            if keyword.arg in ("answer", None) and ast.unparse(keyword.value) != "None":
                spelt |= _spelling(keyword.value, assigned)
                keyword.value = ast.Constant(...)
    for literal in (literal for tree in trees for literal in literals(tree)):
        if str(literal.value).lower() in spelt:
            literal.value = ...
    return tuple(filter(None, map(ast.unparse, trees)))


def _spelling(value: ast.AST, assigned: dict[str, ast.expr]) -> set[str]:
    """The literals that an expression is made of. What it looks up is not among them."""
    match value:
        case ast.Constant():
            return {str(value.value).lower()}
        case ast.Name(name) if name in assigned:
            return _spelling(assigned[name], {n: v for n, v in assigned.items() if n != name})
        case ast.Subscript() | ast.Call(func=ast.Attribute()) | ast.comprehension() | ast.Lambda():
            return set()
    return set[str]().union(*(_spelling(part, assigned) for part in ast.iter_child_nodes(value)))


def _returns(node: ast.AST) -> bool:
    """Whether a function has a `return` of its own, so that its body cannot stand alone."""
    parts = [part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.FunctionDef)]
    return isinstance(node, ast.Return) or any(map(_returns, parts))
