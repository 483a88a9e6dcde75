"""A chunk's data is a list of records or an Arrow table. These functions work on either."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import countOf, itemgetter
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

type Data = list[Any] | pa.Table


def to_records(data: Data) -> list[Any]:
    return data if isinstance(data, list) else list(data.to_pylist())


def to_columns(data: Data) -> dict[str, list[Any]]:
    return transpose(data) if isinstance(data, list) else dict(data.to_pydict())


def transpose(
    records: Sequence[Mapping[Any, Any]], check: Callable[[int], None] = lambda _: None
) -> dict[Any, list[Any]]:
    """A field that a record lacks is None. `check` may refuse the number of fields before any column is built."""
    width = len(records[0]) if records else 0
    if width and countOf(map(type, records), dict) == countOf(map(len, records), width) == len(records):
        check(width)
        with suppress(KeyError):  # which shows that the records differ in their names after all
            rows = map(itemgetter(*records[0]), records)
            values = list(chain.from_iterable(rows) if width > 1 else rows)
            return {name: values[number::width] for number, name in enumerate(records[0])}
    names = dict.fromkeys(chain.from_iterable(records))
    check(len(names))
    return {name: [record.get(name) for record in records] for name in names}


def pick(data: Data, indexes: Sequence[int]) -> Data:
    """A copy of some records, which keeps none of the others alive."""
    is_run = isinstance(indexes, range) and indexes.step == 1
    if isinstance(data, list):
        return data[indexes[0] : indexes[-1] + 1] if is_run and indexes else [data[index] for index in indexes]
    import numpy as np
    import pyarrow as pa

    if is_run and indexes and data.num_columns:  # spares each worker the import of `pyarrow.compute`
        return pa.Table.from_batches([pa.concat_batches(data.slice(indexes[0], len(indexes)).to_batches())])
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
