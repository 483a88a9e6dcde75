"""Parquet cannot store a record or a dict that never has a key, so such a one gets a key that is always null."""

from collections.abc import Callable, Iterable

import pyarrow as pa

from airflow_pipeplugin.data.sinks.widening import is_list

_PAD = pa.field("_empty", pa.null())
_Change = Callable[[list[pa.Field]], list[pa.Field]]


def padded(schema: pa.Schema) -> pa.Schema:
    return pa.schema(_change_fields(schema, lambda fields: fields or [_PAD]))


def unpadded(schema: pa.Schema) -> pa.Schema:
    return pa.schema(_change_fields(schema, lambda fields: [] if fields == [_PAD] else fields))


def _change_fields(fields: Iterable[pa.Field], change: _Change) -> list[pa.Field]:
    return change([field.with_type(_change_type(field.type, change)) for field in fields])


def _change_type(kind: pa.DataType, change: _Change) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct(_change_fields(kind, change))
    if is_list(kind) and (items := _change_type(kind.value_type, change)) != kind.value_type:
        return pa.list_(items)
    return kind
