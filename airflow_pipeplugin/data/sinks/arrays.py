"""Python values to Arrow arrays, without Arrow's inference, which turns True into 1.0 and a datetime into a date."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import reduce
from itertools import accumulate, chain
from operator import countOf
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from airflow_pipeplugin.data.columns import transpose
from airflow_pipeplugin.data.sinks import foreign
from airflow_pipeplugin.data.sinks.widening import ColumnError, check_key_count, inside, widen

_SCALARS = {  # a subclass comes before its base
    str: pa.string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    bytes: pa.binary(),
    bytearray: pa.binary(),
    datetime.date: pa.date32(),
    datetime.time: pa.time64("us"),
}
_NUMPY_NUMBERS = (np.integer, np.floating, np.bool_)
_DEEPEST = 94  # in Parquet's levels, of which a list takes two and pyarrow reads a hundred


def unfit(column: str, kind: object, error: Exception) -> ColumnError:
    return ColumnError(column, f"is {kind}, which cannot hold this value exactly ({error}). Convert it with map().")


def fields_of(dicts: Sequence[Mapping[str, Any]], column: str) -> dict[str, pa.Array]:
    fields = transpose(dicts, check=lambda count: check_key_count(count, column))
    for key in fields:
        if not isinstance(key, str):
            raise ColumnError(column or str(key), f"has the key {key!r}, but keys must be text. Convert it with map().")
    return {key: _array(values, inside(column, key)) for key, values in fields.items()}


def _array(values: list[Any], column: str) -> pa.Array:
    found = _classes(values)
    has_nulls, classes = NoneType in found, [cls for cls in found if cls is not NoneType]
    if not classes:
        return pa.nulls(len(values))
    if (plain := foreign.exchanged(values, classes)) is not None:
        return _array(plain, column)
    kind = _widest((_kind(cls, values, column) for cls in classes), column)
    if not pa.types.is_nested(kind):
        return _scalars(values, kind, column)
    if column.count(".") + 2 * column.count("[]") > _DEEPEST:
        raise ColumnError(column, "is nested more deeply than Parquet's readers allow. Make it JSON text with map().")
    mask = pa.array([value is None for value in values], pa.bool_()) if has_nulls else None
    if pa.types.is_list(kind):
        return _lists([() if value is None else value for value in values] if has_nulls else values, mask, column)
    if fields := fields_of([value or {} for value in values] if has_nulls else values, column):
        return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=mask)
    return pa.array([None if value is None else {} for value in values], kind)


def _classes(values: list[Any]) -> list[type]:
    """In order, so that an error is about the later one. Counting is twice as fast as hashing."""
    if values and countOf(map(type, values), first := type(values[0])) == len(values):
        return [first]
    return list(dict.fromkeys(map(type, values)))


def _widest(kinds: Iterable[pa.DataType], column: str) -> pa.DataType:
    return reduce(lambda old, new: widen(old, new, column), kinds)


def _kind(cls: type, values: list[Any], column: str) -> pa.DataType:
    """The type for the values of one class. What a list or a dict holds is left open."""
    own: Iterable[Any] = (value for value in values if type(value) is cls)
    if issubclass(cls, Mapping):
        return pa.struct([])
    if issubclass(cls, (list, tuple, np.ndarray)):
        return pa.list_(pa.null())
    if issubclass(cls, (np.datetime64, np.timedelta64, Decimal)):
        try:
            return pa.infer_type(list(own))
        except pa.ArrowException as error:
            raise unfit(column, cls.__name__, error) from None
    if issubclass(cls, _NUMPY_NUMBERS):
        return pa.from_numpy_dtype(cls)
    if issubclass(cls, datetime.datetime):
        forms = dict.fromkeys((_unit(value), None if value.tzinfo is None else "UTC") for value in own)
        return _widest((pa.timestamp(*form) for form in forms), column)
    if issubclass(cls, datetime.timedelta):
        return _widest(map(pa.duration, set(map(_unit, own))), column)
    if issubclass(cls, datetime.time) and any(value.tzinfo for value in own):
        raise ColumnError(column, "holds a time of day with a zone, which a table cannot. Convert it with map().")
    for base, kind in _SCALARS.items():
        if issubclass(cls, base):
            return kind
    raise ColumnError(column, f"holds a value of type {cls.__name__}, which a table cannot. Convert it with map().")


def _unit(value: datetime.datetime | datetime.timedelta) -> str:
    """The subclasses of pandas may be finer."""
    return "ns" if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0) else "us"


def _scalars(values: list[Any], kind: pa.DataType, column: str) -> pa.Array:
    try:
        try:
            return pa.array(values, kind)
        except OverflowError:
            return pa.array(values, pa.uint64() if kind == pa.int64() else kind)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise unfit(column, kind, error) from None


def _lists(values: list[Any], mask: pa.Array | None, column: str) -> pa.Array:
    offsets = pa.array(list(accumulate(map(len, values), initial=0)), pa.int32())
    layouts = {(value.dtype, value.shape[1:]) if type(value) is np.ndarray else None for value in values}
    if None not in layouts and len(layouts) == 1 and issubclass(values[0].dtype.type, _NUMPY_NUMBERS):
        items = _from_numpy(np.concatenate(values))
    else:
        items = _array(list(chain.from_iterable(values)), f"{column}[]")
    return pa.ListArray.from_arrays(offsets, items, mask=mask)


def _from_numpy(array: np.ndarray[Any, Any]) -> pa.Array:
    if array.ndim == 1:
        return pa.array(array)
    rows, width, *rest = array.shape
    offsets = pa.array(np.arange(rows + 1, dtype=np.int32) * width)
    return pa.ListArray.from_arrays(offsets, _from_numpy(array.reshape(rows * width, *rest)))
