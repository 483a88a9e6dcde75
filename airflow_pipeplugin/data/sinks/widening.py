"""The one type that holds the values of two others, with nothing dropped or rounded."""

from collections.abc import Callable, Iterable

import pyarrow as pa
from pyarrow import types

from airflow_pipeplugin.data.block import RecordError

MOST_KEYS = 10_000


class ColumnError(RecordError):
    """A column's values have no common type, or one of them cannot be stored."""

    def __init__(self, column: str, problem: str) -> None:
        super().__init__(column, problem)
        self.column, self.problem = column, problem

    def __str__(self) -> str:
        return f"column {self.column!r} {self.problem}"

    def at(self, place: object) -> RecordError:
        return RecordError(f"{place}: {self}")


def inside(column: str, key: str) -> str:
    return f"{column}.{key}" if column else key


def check_key_count(count: int, column: str) -> None:
    """Each key of a dict becomes a column, so dicts keyed by data would take memory by the square."""
    if column and count > MOST_KEYS:
        raise ColumnError(column, f"has over {MOST_KEYS:,} different keys. Make it a list or JSON text with map().")


def is_list(kind: pa.DataType) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def is_text(kind: pa.DataType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def widen_schema(old: pa.Schema, new: pa.Schema) -> pa.Schema:
    return pa.schema(_widen_fields(old, new, ""))


def widen(old: pa.DataType, new: pa.DataType, column: str) -> pa.DataType:
    def both(test: Callable[[pa.DataType], bool]) -> bool:
        return test(old) and test(new)

    if old == new or types.is_null(new):
        return old
    if types.is_null(old):
        return new
    if types.is_dictionary(old):
        return widen(old.value_type, new, column)
    if types.is_dictionary(new):
        return widen(old, new.value_type, column)
    if both(types.is_struct):
        return pa.struct(_widen_fields(old, new, column))
    if both(is_list):
        return pa.list_(widen(old.value_type, new.value_type, f"{column}[]"))
    if both(types.is_integer) and pa.uint64() in (old, new):
        return pa.uint64()  # 64-bit hashes; a negative value is refused when it is cast
    if both(lambda kind: types.is_integer(kind) or types.is_floating(kind)) and not both(types.is_integer):
        return pa.float64()
    if both(types.is_timestamp) and old.tz and new.tz and old.tz != new.tz:
        return widen(pa.timestamp(old.unit, "UTC"), pa.timestamp(new.unit, "UTC"), column)
    if both(lambda kind: types.is_decimal(kind) or types.is_integer(kind)) and not both(types.is_integer):
        old, new = (pa.decimal128(20) if types.is_integer(kind) else kind for kind in (old, new))
    if both(is_text):
        return pa.large_string()
    if not (is_text(old) or is_text(new) or types.is_floating(old) or types.is_floating(new)):
        try:  # Arrow's own rules would turn text into bytes, and decimals into floats
            schemas = [pa.schema([(column, kind)]) for kind in (old, new)]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowException:
            pass
    raise ColumnError(column, f"holds {new} here, but {old} in other records. Convert it to one type with map().")


def _widen_fields(old: Iterable[pa.Field], new: Iterable[pa.Field], column: str) -> list[tuple[str, pa.DataType]]:
    merged = {field.name: field.type for field in old}
    for field in new:
        merged[field.name] = widen(merged.get(field.name, pa.null()), field.type, inside(column, field.name))
    check_key_count(len(merged), column)
    return list(merged.items())


def first_row(table: pa.Table, column: str) -> int:
    """The first row with a value in a column, which may lie inside lists and dicts."""

    def holds(value: object, path: str) -> bool:
        if value is None or not column.startswith(path):
            return False
        if isinstance(value, dict) and path != column:
            return any(holds(each, inside(path, key)) for key, each in value.items())
        if isinstance(value, list) and path != column:
            return any(holds(each, f"{path}[]") for each in value)
        return path == column

    return next((row for row, record in enumerate(table.to_pylist()) if holds(record, "")), 0)
