"""Small questions about a function's syntax tree."""

import ast
import inspect
import linecache
import tokenize
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef


class Binding(NamedTuple):
    """A name given a value. `value` is the expression that it comes from, whole or as an item."""

    target: ast.Name
    value: ast.expr


def parse_function(code: CodeType) -> ast.FunctionDef | None:
    """The function's definition with its real line numbers, or None for a lambda or where there is no source."""
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]  # `inspect` would search all modules first
    return _parse_first_block(tuple(lines), code.co_firstlineno, code.co_name)


@lru_cache(maxsize=32)
def _parse_first_block(lines: tuple[str, ...], first_line: int, name: str) -> ast.FunctionDef | None:
    """A function is asked for when it is declared, and again when its job is checked. Nobody changes the tree."""
    is_indented = bool(lines) and lines[0][0].isspace()
    try:
        tree = ast.parse("if True:\n" * is_indented + "".join(inspect.getblock(lines)))
    except SyntaxError, tokenize.TokenError:
        return None
    ast.increment_lineno(tree, first_line - 1 - is_indented)
    return next((n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef) and n.name == name), None)


def inside(node: ast.AST) -> list[ast.AST]:
    """Everything under the node, except the bodies of nested functions and classes."""
    nodes = []
    for child in ast.iter_child_nodes(node):
        nodes.append(child)
        if not isinstance(child, _Definition):
            nodes += inside(child)
    return nodes


def names_in(node: ast.AST | None) -> set[str]:
    return set() if node is None else {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def root_name(node: ast.AST) -> str | None:
    """`model` for `model.layers[0].weight`."""
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def called(node: ast.AST | None) -> str | None:
    """`zeros` for `np.zeros(3)`; None for what is not a call."""
    if not isinstance(node, ast.Call):
        return None
    return node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", None)


def bindings_in(nodes: Iterable[ast.AST]) -> Iterator[Binding]:
    for node in nodes:
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    yield from _pair(target, value)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
                yield from _pair(target, value)
            case ast.For(target, value) | ast.withitem(value, ast.expr() as target):
                yield from _pair(target, value)


def _pair(target: ast.expr, value: ast.expr) -> Iterator[Binding]:
    match target, value:
        case ast.Name() as name, _:
            yield Binding(name, value)
        case ((ast.Tuple(parts) | ast.List(parts)), ast.Tuple(values)) if len(parts) == len(values):
            for part, part_value in zip(parts, values, strict=True):
                yield from _pair(part, part_value)
        case ((ast.Tuple(parts) | ast.List(parts)), _):
            for part in parts:
                yield from _pair(part.value if isinstance(part, ast.Starred) else part, value)
