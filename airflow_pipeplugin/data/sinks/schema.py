"""Records to Arrow tables. Arrow's own inference is not used: it turns True into 1.0 and a datetime into a date."""

import datetime
import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import reduce
from itertools import accumulate, chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from airflow_pipeplugin.data.block import Record
from airflow_pipeplugin.data.sinks.no_pandas import without_pandas
from airflow_pipeplugin.data.sinks.widening import ColumnError, inside, widen, widen_schema

_SCALARS = {  # a subclass comes before its base
    str: pa.string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    bytes: pa.binary(),
    bytearray: pa.binary(),
    datetime.datetime: pa.timestamp("us"),
    datetime.date: pa.date32(),
    datetime.time: pa.time64("us"),
    datetime.timedelta: pa.duration("us"),
}
_NUMPY_NUMBERS = (np.integer, np.floating, np.bool_)


def to_table(records: Sequence[Record], place: Callable[[int], object] = "record {}".format) -> pa.Table:
    """The records as a table. If they do not fit one, the error names the first that does not, by `place(index)`."""

    def build(count: int) -> pa.Table:
        columns = _fields(records[:count], "")
        return pa.table(columns) if columns else pa.table([pa.nulls(count)], ["_"]).select([])

    with without_pandas():
        return _naming_first_failure(build, len(records), place)


def conform(table: pa.Table, schema: pa.Schema, place: Callable[[int], object] = "record {}".format) -> pa.Table:
    """The table in a schema that was widened from its own."""

    def build(count: int) -> pa.Table:
        head = table.slice(0, count)
        return pa.table([_cast(head, field) for field in schema], schema=schema) if schema else head.select([])

    return table if table.schema == schema else _naming_first_failure(build, len(table), place)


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
        return table[field.name].cast(field.type)
    except pa.ArrowException as error:
        raise _unfit(field.name, field.type, error) from None


def _unfit(column: str, kind: object, error: Exception) -> ColumnError:
    return ColumnError(column, f"is {kind}, which cannot hold this value exactly ({error}). Convert it with map().")


def _fields(dicts: Sequence[Mapping[str, Any]], column: str) -> dict[str, pa.Array]:
    keys = dict.fromkeys(chain.from_iterable(dicts))
    for key in keys:
        if not isinstance(key, str):
            raise ColumnError(column or str(key), f"has the key {key!r}, but keys must be text. Convert it with map().")
    return {key: _array([each.get(key) for each in dicts], inside(column, key)) for key in keys}


def _array(values: list[Any], column: str) -> pa.Array:
    found = dict.fromkeys(map(type, values))  # in order, so that an error is about the later one
    has_nulls, classes = NoneType in found, [cls for cls in found if cls is not NoneType]
    if not classes:
        return pa.nulls(len(values))
    if any(_is_foreign(cls) for cls in classes):
        return _array([_plain(value) if _is_foreign(type(value)) else value for value in values], column)
    if np.ndarray in classes and any(type(value) is np.ndarray and not value.ndim for value in values):
        return _array([value[()] if type(value) is np.ndarray else value for value in values], column)
    kind = _widest((_kind(cls, values, column) for cls in classes), column)
    if pa.types.is_date(kind) and np.datetime64 in classes:
        values = [value.item() if type(value) is np.datetime64 else value for value in values]
    if not pa.types.is_nested(kind):
        return _scalars(values, kind, column)
    mask = pa.array([value is None for value in values], pa.bool_()) if has_nulls else None
    if pa.types.is_list(kind):
        return _lists([() if value is None else value for value in values] if has_nulls else values, mask, column)
    if fields := _fields([value or {} for value in values] if has_nulls else values, column):
        return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=mask)
    return pa.array([None if value is None else {} for value in values], kind)


def _widest(kinds: Iterable[pa.DataType], column: str) -> pa.DataType:
    return reduce(lambda old, new: widen(old, new, column), kinds)


def _is_foreign(cls: type) -> bool:
    return issubclass(cls, os.PathLike) or hasattr(cls, "detach")


def _plain(value: Any) -> Any:
    """A path as text, and a tensor as a numpy array or scalar."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy(force=True)[()]


def _kind(cls: type, values: list[Any], column: str) -> pa.DataType:
    """The type for the values of one class. What a list or a dict holds is left open."""
    own: Iterable[Any] = (value for value in values if type(value) is cls)
    if issubclass(cls, Mapping):
        return pa.struct([])
    if issubclass(cls, list | tuple | np.ndarray):
        return pa.list_(pa.null())
    if issubclass(cls, np.datetime64 | np.timedelta64 | Decimal):
        try:
            return pa.infer_type(list(own))
        except pa.ArrowException as error:
            raise _unfit(column, cls.__name__, error) from None
    if issubclass(cls, _NUMPY_NUMBERS):
        return pa.from_numpy_dtype(cls)
    if issubclass(cls, datetime.datetime):
        zones = dict.fromkeys(None if value.tzinfo is None else "UTC" for value in own)
        return _widest((pa.timestamp("us", zone) for zone in zones), column)
    if issubclass(cls, datetime.time) and any(value.tzinfo for value in own):
        raise ColumnError(column, "holds a time of day with a zone, which a table cannot. Convert it with map().")
    for base, kind in _SCALARS.items():
        if issubclass(cls, base):
            return kind
    raise ColumnError(column, f"holds a value of type {cls.__name__}, which a table cannot. Convert it with map().")


def _scalars(values: list[Any], kind: pa.DataType, column: str) -> pa.Array:
    try:
        try:
            return pa.array(values, kind)
        except OverflowError:
            return pa.array(values, pa.uint64() if kind == pa.int64() else kind)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise _unfit(column, kind, error) from None


def _lists(values: list[Any], mask: pa.Array | None, column: str) -> pa.Array:
    offsets = pa.array(list(accumulate(map(len, values), initial=0)), pa.int32())
    layouts = {(value.dtype, value.shape[1:]) if type(value) is np.ndarray else None for value in values}
    if None not in layouts and len(layouts) == 1 and issubclass(values[0].dtype.type, _NUMPY_NUMBERS):
        items = _from_numpy(np.concatenate(values))
    else:
        items = _array(list(chain.from_iterable(values)), f"{column}[]")
    return pa.ListArray.from_arrays(offsets, items, mask=mask)


def _from_numpy(array: "np.ndarray[Any, Any]") -> pa.Array:
    if array.ndim == 1:
        return pa.array(array)
    rows, width, *rest = array.shape
    offsets = pa.array(np.arange(rows + 1, dtype=np.int32) * width)
    return pa.ListArray.from_arrays(offsets, _from_numpy(array.reshape(rows * width, *rest)))
