"""Datasets of Parquet files, all with one schema."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from airflow_pipeplugin.data.block import Block, Record, RecordError
from airflow_pipeplugin.data.sinks import padding
from airflow_pipeplugin.data.sinks.base import Encoded, Pieces
from airflow_pipeplugin.data.sinks.schema import conform, load_schema, narrow
from airflow_pipeplugin.data.sinks.splice import splice
from airflow_pipeplugin.data.sinks.staging import Staged
from airflow_pipeplugin.data.sinks.table_bytes import open_parquet, schema_in, table_in, to_parquet, to_stream
from airflow_pipeplugin.data.sinks.widening import ColumnError, first_row, widen_schema
from airflow_pipeplugin.state.storage import Storage

_TINY_BYTES = 64 << 10  # in memory; below this, a block makes too small a row group
_ROW_GROUP_BYTES = 4 << 20  # for row groups that are encoded again
_RECORDS_AT_ONCE = 1024


def encode(block: Block) -> Encoded:
    table = block.table()
    if repeated := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise ColumnError(repeated[0], "is there twice. Give each column its own name.").at(block.place(0))
    # A table that we have built shares no buffer, and suits Parquet if its schema does.
    built = isinstance(block.data, list)
    tiny = (table.get_total_buffer_size() if built else table.nbytes) < _TINY_BYTES
    schema = bytes(table.schema.serialize())
    try:
        data = to_stream(table, schema, block.place) if tiny and built else to_parquet(table)
    except pa.ArrowNotImplementedError as error:
        raise RecordError(f"{block.place(0)}: Parquet cannot store this record ({error}).") from None
    return Encoded(data, xxh3_64_intdigest(schema), tiny)


def common_schema(staged: Staged, earlier: bytes) -> bytes:
    schema, seen = load_schema(earlier), set()
    for index, part in enumerate(staged.parts):
        if part.layout not in seen:
            seen.add(part.layout)
            data = staged.read(index)
            try:
                schema = widen_schema(schema, padding.unpadded(schema_in(data)))
            except ColumnError as error:
                raise error.at(staged.place(index, first_row(table_in(data), error.column))) from None
    return bytes(schema.serialize()) if schema else b""


def join(staged: Staged, indexes: range, schema: bytes) -> Pieces:
    stored = padding.padded(load_schema(schema))
    fitting: dict[int, bool] = {}

    def fit(index: int) -> bytes | pa.Table:
        part, data = staged.parts[index], staged.read(index)
        if part.layout not in fitting:
            fitting[part.layout] = schema_in(data) == stored
        if fitting[part.layout] and not part.tiny:
            return data
        return conform(table_in(data), stored, partial(staged.place, index))

    return splice(_encoded(map(fit, indexes), stored))


def rewrite(folder: Storage, name: str, schema: bytes) -> Pieces:
    stored = padding.padded(load_schema(schema))
    tables = (conform(each, stored, lambda _: (folder / name).url) for each in _tables(folder, [name]))
    return splice(_encoded(tables, stored))


def _encoded(pieces: Iterable[bytes | pa.Table], schema: pa.Schema) -> Iterator[bytes]:
    """At least one file: those given, and neighbouring tables encoded together."""
    waiting: list[pa.Table] = []
    size, empty = 0, True
    for piece in pieces:
        empty = False
        if not isinstance(piece, bytes):
            waiting.append(piece)
            size += piece.get_total_buffer_size()
        if waiting and (isinstance(piece, bytes) or size >= _ROW_GROUP_BYTES):
            yield to_parquet(pa.concat_tables(waiting))
            waiting, size = [], 0
        if isinstance(piece, bytes):
            yield piece
    if waiting or empty:
        yield to_parquet(pa.concat_tables(waiting) if waiting else pa.Table.from_batches([], schema))


def records(folder: Storage, names: list[str], schema: bytes) -> Iterator[Record]:
    wanted = load_schema(schema)
    for each in _tables(folder, names):
        for batch in narrow(each, wanted).to_batches(_RECORDS_AT_ONCE):
            yield from batch.to_pylist()


def table(folder: Storage, names: list[str], schema: bytes) -> pa.Table:
    wanted = load_schema(schema)
    batches = [batch for each in _tables(folder, names) for batch in narrow(each, wanted).to_batches()]
    return pa.Table.from_batches(batches, wanted)


def schema_of(folder: Storage, names: list[str], schema: bytes) -> pa.Schema:
    return load_schema(schema)


def _tables(folder: Storage, names: list[str]) -> Iterator[pa.Table]:
    for name in names:
        with folder.open(name) as source:
            file = open_parquet(source)
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, use_threads=False)
