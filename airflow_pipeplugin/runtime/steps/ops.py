"""Calls one op."""

from collections.abc import Mapping
from typing import Any

from airflow_pipeplugin.data.references import Conn
from airflow_pipeplugin.plan.calls import Call, Need, NeedContext, name_of
from airflow_pipeplugin.state import connections


def invoke(call: Call, blobs: Mapping[str, Any], histories: Mapping[str, Any], ctx: Any) -> Any:
    def fill(argument: Any) -> Any:
        if isinstance(argument, Need):
            source = histories if argument.history else blobs
            return source.get(argument.name, argument.default) if argument.optional else source[argument.name]
        if isinstance(argument, NeedContext):
            return ctx
        return connections.provider().connection(argument.conn_id) if isinstance(argument, Conn) else argument

    return call.function(*map(fill, call.args), **{name: fill(value) for name, value in call.kwargs.items()})


def name_outputs(call: Call, result: Any) -> dict[str, Any]:
    """What a call returned, by the names of its outputs."""
    if len(call.outputs) <= 1:
        return dict.fromkeys(call.outputs, result)
    if not isinstance(result, (tuple, list)) or len(result) != len(call.outputs):
        got = f"{len(result)} values" if isinstance(result, (tuple, list)) else type(result).__name__
        raise ValueError(
            f"{name_of(call.function)} returned {got}, but its outputs are {call.outputs}; "
            f"return a tuple of {len(call.outputs)} values"
        )
    return dict(zip(call.outputs, result, strict=True))
