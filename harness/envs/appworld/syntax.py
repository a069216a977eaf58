"""Finding API calls in code."""

import ast
import warnings
from collections.abc import Iterator


def statements(code: str) -> list[ast.stmt]:
    """None, if it is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code.strip())
        ast.unparse(tree)  # what is too deep or too long for this would fail later
        return tree.body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def api_calls(tree: ast.AST) -> Iterator[tuple[str, ast.Call]]:
    """Each `apis.APP.API(...)`, named `APP.API`."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Attribute(ast.Attribute(ast.Name("apis"), app), api)):
                yield f"{app}.{api}", node


def literals(tree: ast.AST) -> list[ast.Constant]:
    """Strings and numbers, apart from subscripts, which pick a value and are not one."""
    picking = {node.slice for node in ast.walk(tree) if isinstance(node, ast.Subscript)}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [n for n in constants if type(n.value) in (str, int, float) and n not in picking]
