"""A chunk's data is a list of records or an Arrow table. These functions work on either."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import pyarrow as pa

Data: TypeAlias = "list[Any] | pa.Table"


def to_records(data: Data) -> list[Any]:
    return data if isinstance(data, list) else list(data.to_pylist())


def to_columns(data: Data) -> dict[str, list[Any]]:
    """A field that a record lacks is None."""
    if not isinstance(data, list):
        return dict(data.to_pydict())
    return {name: [record.get(name) for record in data] for name in dict.fromkeys(chain.from_iterable(data))}


def pick(data: Data, indexes: Sequence[int]) -> Data:
    """A copy of some records, which keeps none of the others alive."""
    if isinstance(data, list):
        return [data[index] for index in indexes]
    import numpy as np
    import pyarrow as pa

    # Built from a buffer, because `pa.array` imports pandas.
    positions = pa.py_buffer(np.array(indexes, np.int64))
    return data.take(pa.Array.from_buffers(pa.int64(), len(indexes), [None, positions]))


def concat(parts: Sequence[Data]) -> Data:
    """Empty parts have no say in the result's form, and a lone part is not copied."""
    parts = [part for part in parts if len(part)]
    return parts[0] if len(parts) == 1 else concat_all(parts)


def concat_all(parts: Sequence[Data]) -> Data:
    """Tables stay a table where their schemas agree."""
    tables = [part for part in parts if not isinstance(part, list)]
    if parts and len(tables) == len(parts) and all(table.schema == tables[0].schema for table in tables):
        import pyarrow as pa

        return pa.concat_tables(tables)
    return list(chain.from_iterable(map(to_records, parts)))
