"""Records to Arrow tables, and tables to a common schema."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import pyarrow as pa

from airflow_pipeplugin.data.block import Record
from airflow_pipeplugin.data.sinks.arrays import fields_of, unfit
from airflow_pipeplugin.data.sinks.no_pandas import without_pandas
from airflow_pipeplugin.data.sinks.widening import ColumnError, widen_schema


def to_table(records: Sequence[Record], place: Callable[[int], object] = "record {}".format) -> pa.Table:
    """The records as a table. If they do not fit one, the error names the first that does not, by `place(index)`."""

    def build(count: int) -> pa.Table:
        columns = fields_of(records[:count], "")
        return pa.table(columns) if columns else pa.table([pa.nulls(count)], ["_"]).select([])

    with without_pandas():
        return _naming_first_failure(build, len(records), place)


def conform(table: pa.Table, schema: pa.Schema, place: Callable[[int], object] = "record {}".format) -> pa.Table:
    """The table in a schema that was widened from its own."""

    def build(count: int) -> pa.Table:
        head = table.slice(0, count)
        return pa.table([_cast(head, field) for field in schema], schema=schema) if schema else head.select([])

    return table if table.schema == schema else _naming_first_failure(build, len(table), place)


def narrow(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table back in the schema that it was widened from."""

    def column(field: pa.Field) -> pa.ChunkedArray:
        values = table[field.name]
        try:
            return values if values.type == field.type else values.cast(field.type)
        except pa.ArrowNotImplementedError:  # Arrow casts nothing to the type null
            return pa.array(values.to_pylist(), field.type)

    return pa.table(list(map(column, schema)), schema=schema) if schema else table.select([])


def load_schema(stored: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(stored)) if stored else pa.schema([])


def widest(schemas: Iterable[pa.Schema]) -> pa.Schema:
    return reduce(widen_schema, schemas, pa.schema([]))


def concat(tables: Sequence[pa.Table]) -> pa.Table:
    """One table of them all, in their widest schema."""
    schema = widest(table.schema for table in tables)
    return pa.Table.from_batches([batch for table in tables for batch in conform(table, schema).to_batches()], schema)


def _naming_first_failure(build: Callable[[int], pa.Table], count: int, place: Callable[[int], object]) -> pa.Table:
    errors = {}

    def fails(index: int) -> bool:
        try:
            build(index + 1)
        except ColumnError as error:
            errors[index] = error
        return index in errors

    try:
        return build(count)
    except ColumnError:
        first = bisect_left(range(count), True, key=fails)
        raise errors[first].at(place(first)) from None


def _cast(table: pa.Table, field: pa.Field) -> pa.ChunkedArray:
    if table.schema.get_field_index(field.name) < 0:
        return pa.nulls(len(table), field.type)
    try:
        column = table[field.name]
        return column if column.type == field.type else column.cast(field.type)
    except pa.ArrowException as error:
        raise unfit(field.name, field.type, error) from None
