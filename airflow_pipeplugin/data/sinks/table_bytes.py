"""A table as bytes, and back: a Parquet file, or an Arrow stream, which costs far less for a tiny table."""

from collections.abc import Callable
from functools import lru_cache
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from airflow_pipeplugin.data.sinks import padding
from airflow_pipeplugin.data.sinks.schema import conform, load_schema
from airflow_pipeplugin.data.sinks.splice import MAGIC
from airflow_pipeplugin.data.sinks.widening import is_list

_LONG_VALUE_BYTES = 128
_WRITING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_READING = pa.ipc.IpcReadOptions(use_threads=False)


def to_parquet(table: pa.Table) -> bytes:
    # Whatever else a table's schema says would make parts differ.
    schema = padding.padded(pa.schema(zip(table.column_names, table.schema.types, strict=True)))
    table = pa.table(conform(table, schema).columns, schema=schema)
    # Dictionaries and statistics cost time on documents, and gain nothing there.
    short = [
        leaf
        for field, column in zip(table.schema, table.columns, strict=True)
        if pa.types.is_nested(field.type) or column.nbytes <= _LONG_VALUE_BYTES * len(table)
        for leaf in _leaves(field.name, field.type)
    ]
    file = pa.BufferOutputStream()
    pq.write_table(table, file, use_dictionary=short, write_statistics=short, write_page_index=False)
    return bytes(file.getvalue())


def to_stream(table: pa.Table, its_schema: bytes, place: Callable[[int], object]) -> bytes:
    """In the schema that a Parquet file of the table would have."""
    schema, stream = _as_read_back(its_schema), pa.BufferOutputStream()
    try:
        with pa.ipc.new_stream(stream, schema, options=_WRITING) as writer:
            writer.write_table(conform(table, schema, place))
    except pa.ArrowInvalid:  # Parquet allows deeper nesting
        return to_parquet(table)
    return bytes(stream.getvalue())


def schema_in(data: bytes) -> pa.Schema:
    return open_parquet(data).schema_arrow if data.startswith(MAGIC) else pa.ipc.open_stream(data).schema


def table_in(data: bytes) -> pa.Table:
    if data.startswith(MAGIC):
        return open_parquet(data).read(use_threads=False)
    return pa.ipc.open_stream(data, options=_READING).read_all()


def open_parquet(source: bytes | IO[bytes]) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(source) if isinstance(source, bytes) else source, pre_buffer=False)


@lru_cache(maxsize=16)
def _as_read_back(schema: bytes) -> pa.Schema:
    return schema_in(to_parquet(pa.Table.from_batches([], load_schema(schema))))


def _leaves(path: str, kind: pa.DataType) -> list[str]:
    if is_list(kind):
        return _leaves(f"{path}.list.element", kind.value_type)
    if pa.types.is_struct(kind):
        return [leaf for field in kind for leaf in _leaves(f"{path}.{field.name}", field.type)]
    return [path]
