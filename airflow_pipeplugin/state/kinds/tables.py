"""Arrow tables, in Arrow's own stream format."""

import pyarrow as pa

from airflow_pipeplugin.state.kinds.registry import Memory, register


def _reduce(table: pa.Table) -> Memory:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return Memory(None, memoryview(sink.getvalue()).cast("B"))


def _rebuild(memory: Memory) -> pa.Table:
    return pa.ipc.open_stream(bytes(memory.data)).read_all()  # a copy is aligned, as Arrow needs


register(pa.Table, _reduce, _rebuild, tag="pyarrow.Table", immutable=True)
