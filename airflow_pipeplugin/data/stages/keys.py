"""Keys of records, and their 128-bit hashes, which are the same in every process and run."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from airflow_pipeplugin.data.stages.base import Function, Stage

if TYPE_CHECKING:
    from airflow_pipeplugin.data.stages.rows import Rows

Key = str | Sequence[str] | Function


@dataclass(frozen=True)
class Keyed(Stage):
    key: Key

    def __post_init__(self) -> None:
        fields = isinstance(self.key, (list, tuple)) and self.key and all(isinstance(name, str) for name in self.key)
        if not (fields or isinstance(self.key, str) or callable(self.key)):
            raise TypeError(f"{self.name}: a key is a field, a list of fields or a function, not {self.key!r}")
        if fields:
            object.__setattr__(self, "key", tuple(self.key))  # type: ignore[arg-type]

    def function(self) -> Function | None:
        return self.key if callable(self.key) else None

    def hashes(self, rows: Rows, fn: Function) -> tuple[list[bytes], Sequence[int]]:
        """The hash of each key, and the indexes of the records that have one."""
        from msgspec.msgpack import Encoder
        from xxhash import xxh3_128_digest

        encode = Encoder(order="deterministic", enc_hook=_plain).encode

        def hash_of(key: object) -> bytes:
            try:
                return xxh3_128_digest(encode(key))
            except OverflowError, UnicodeEncodeError:  # a huge int, or half a surrogate pair
                return xxh3_128_digest(b"\xc1" + ascii(key).encode())  # no MessagePack starts with this byte

        if callable(self.key):
            return rows.call(lambda record: hash_of(fn(record)))
        fields = [self.key] if isinstance(self.key, str) else self.key
        try:
            return list(map(xxh3_128_digest, map(encode, _field_values(rows, fields)))), range(len(rows))
        except LookupError, TypeError, ValueError, OverflowError:  # go again, to find the records at fault
            return rows.call(lambda record: hash_of(_fields_of(record, fields)))


def _field_values(rows: Rows, fields: Sequence[str]) -> Any:
    if isinstance(rows.data, list):
        return map(itemgetter(*fields), rows.data)
    columns = [rows.data.column(name).to_pylist() for name in fields]
    return columns[0] if len(columns) == 1 else zip(*columns, strict=True)


def _fields_of(record: dict[str, Any], fields: Sequence[str]) -> object:
    for name in fields:
        if name not in record:
            error = KeyError(name)
            error.add_note(f"The record has no such field. It has: {', '.join(map(str, record))}")
            raise error
    return itemgetter(*fields)(record)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy and torch
        return value.tolist()
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "__fspath__"):
        return value.__fspath__()
    raise TypeError(f"a {type(value).__name__} cannot be a key; give a key function that returns text or numbers")
