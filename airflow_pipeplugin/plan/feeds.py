"""The blobs and paths that a function reads through `ctx.feed`, although no parameter names them.

They are found in the pipes that it is given or names, and in its own `Blob("name")` and `read_*(path)` calls.
"""

import ast
import dis
import os
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any

from airflow_pipeplugin.data.references import Blob
from airflow_pipeplugin.plan.calls import Call, plain_function, preset
from airflow_pipeplugin.plan.syntax import called, parse_function

_READERS = {"read_csv", "read_files", "read_jsonl", "read_parquet", "read_text"}


def fed_inputs(call: Call) -> tuple[list[str], list[str]]:
    """The names of the blobs, and the paths."""
    if not call.takes_context:
        return [], []
    constants = {**preset(call.function), **call.constants}
    found = [source for value in constants.values() for source in _sources_of_pipes(value)]
    function = plain_function(call.function)
    if isinstance(function, FunctionType) and "feed" in function.__code__.co_names:
        found += _sources_in_body(function, constants)
    blobs = dict.fromkeys(source.name for source in found if isinstance(source, Blob))
    return list(blobs), [os.fspath(source) for source in found if isinstance(source, (str, os.PathLike))]


def _sources_of_pipes(value: Any) -> Iterator[Any]:
    """Of a pipe, or of a dict of pipes as `split` returns."""
    for pipe in value.values() if type(value) is dict else [value]:
        if hasattr(type(pipe), "blob_names"):
            yield from map(Blob, pipe.blob_names())
            yield from pipe.source_paths()


def _sources_in_body(function: FunctionType, constants: Mapping[str, Any]) -> Iterator[Any]:
    tree = parse_function(function.__code__)
    if tree is None:
        return
    known = _known_values(function, constants)

    def value_of(node: ast.expr) -> Any:
        return known.get(node.id) if isinstance(node, ast.Name) else isinstance(node, ast.Constant) and node.value

    for node in ast.walk(tree):
        match node:
            case ast.Name():
                yield from _sources_of_pipes(value_of(node))
            case ast.Call(args=[name]) if called(node) == "Blob" and isinstance(value_of(name), str):
                yield Blob(value_of(name))
            case ast.Call(args=[paths, *_]) if called(node) in _READERS:
                yield from map(value_of, paths.elts if isinstance(paths, (ast.List, ast.Tuple)) else [paths])


def _known_values(function: FunctionType, constants: Mapping[str, Any]) -> Mapping[str, Any]:
    """What the function's names stand for before it runs. A local stands for None."""
    code = function.__code__
    names = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    if names.intersection(code.co_names):  # a comprehension's variable is listed too, and hides no global outside it
        names -= {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    own: dict[str, Any] = dict.fromkeys(names)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the enclosing function has yet to set it
            own[name] = cell.cell_contents
    return ChainMap({**own, **constants}, function.__globals__)
