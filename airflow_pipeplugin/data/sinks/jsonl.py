"""Datasets of JSON lines."""

import math
import os
from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import msgspec

from airflow_pipeplugin.data.block import Block, Record, RecordError
from airflow_pipeplugin.data.sinks.base import Encoded, Pieces
from airflow_pipeplugin.data.sinks.staging import Staged
from airflow_pipeplugin.state.storage import Storage

if TYPE_CHECKING:
    import pyarrow as pa

_RECORDS_AT_ONCE = 1024


def encode(block: Block) -> Encoded:
    records = block.records()
    try:
        return Encoded(_lines(records))
    except TypeError, ValueError:
        for index, record in enumerate(records):
            for key, value in record.items():
                try:
                    _lines([{key: value}])
                except (TypeError, ValueError) as error:
                    problem = f"column {key!r} cannot be written as JSON ({error})"
                    raise RecordError(f"{block.place(index)}: {problem}. Convert it with map().") from None
        raise


def _lines(records: list[Record]) -> bytes:
    converted: list[Any] = []

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if not hasattr(value, "tolist"):  # as numpy's and torch's values have
            raise TypeError(f"JSON has no {type(value).__name__}")
        if getattr(getattr(value, "dtype", None), "char", "") == "M":  # datetime64, which may come out as a bare number
            value = value.astype(str)
        converted.append(value.tolist())
        return converted[-1]

    data = msgspec.json.Encoder(enc_hook=plain).encode_lines(records)
    if b"null" in data:
        _refuse_non_finite(records + converted)
    return data


def _refuse_non_finite(values: list[Any]) -> None:
    """msgspec writes these as null, which would lose them."""
    while values:
        if not all(math.isfinite(value) for value in values if type(value) is float):
            raise ValueError("JSON has no NaN or infinity")
        nested = [value for value in values if isinstance(value, (dict, list, tuple))]
        values = list(chain.from_iterable(value.values() if isinstance(value, dict) else value for value in nested))


def common_schema(staged: Staged, earlier: bytes) -> bytes:
    return b""


def join(staged: Staged, indexes: range, schema: bytes) -> Pieces:
    return map(staged.read, indexes)


def records(folder: Storage, names: list[str], schema: bytes) -> Iterator[Record]:
    for name in names:
        with folder.open(name) as file:
            yield from map(msgspec.json.decode, file)


def table(folder: Storage, names: list[str], schema: bytes) -> pa.Table:
    from airflow_pipeplugin.data.sinks.schema import concat

    return concat(list(_tables(folder, names)))


def schema_of(folder: Storage, names: list[str], schema: bytes) -> pa.Schema:
    from airflow_pipeplugin.data.sinks.schema import widest

    return widest(each.schema for each in _tables(folder, names))


def _tables(folder: Storage, names: list[str]) -> Iterator[pa.Table]:
    from airflow_pipeplugin.data.sinks.schema import to_table

    def place(index: int) -> str:
        return f"{folder.url}, record {before + index + 1}"

    remaining, before = records(folder, names, b""), 0
    while batch := list(islice(remaining, _RECORDS_AT_ONCE)):
        yield to_table(batch, place)
        before += len(batch)
