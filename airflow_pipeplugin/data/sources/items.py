"""Records that are already in memory."""

import pickle
from collections.abc import Sequence, Set
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import msgspec
import xxhash

from airflow_pipeplugin.data.block import Block, Record, lines_of
from airflow_pipeplugin.data.references import Blob
from airflow_pipeplugin.data.sources.base import Chunks, Source, chunk_size
from airflow_pipeplugin.data.stream import InputChangedError, Setting
from airflow_pipeplugin.state import codec
from airflow_pipeplugin.state.errors import UnstorableError

LARGE_CHUNK_RECORDS = 4096


@dataclass(frozen=True)
class Items(Source):
    name = "from_items"

    items: Sequence[Record] | Blob

    def freeze(self, setting: Setting, taken: Set[bytes] = frozenset()) -> str:
        return _summary(setting.resolve(self.items))

    def open(self, listing: str, setting: Setting, *, verify: bool, arrow: bool = False) -> Chunks:
        if verify and (current := self.freeze(setting)) != listing:
            raise InputChangedError(f"from_items was given {listing}, and is now given {current}")
        return ItemChunks(setting.resolve(self.items))


class ItemChunks(Chunks):
    def __init__(self, items: Sequence[Record]) -> None:
        self.items = items
        self.size = chunk_size(len(items), LARGE_CHUNK_RECORDS)

    def __len__(self) -> int:
        return -(-len(self.items) // self.size)

    def read(self, chunk: int) -> Block:
        start = chunk * self.size
        records = _copy(list(self.items[start : start + self.size]))
        return Block(records, range(start + 1, start + 1 + len(records)), lines_of("from_items"))

    def describe(self, chunk: int) -> str:
        return f"from_items, items {chunk * self.size + 1} to {min((chunk + 1) * self.size, len(self.items))}"


def _copy(records: list[Record]) -> list[Record]:
    """A function that changes a record must change neither the next pass nor another mention of the same dict."""
    if set(map(type, records)) == {dict} and codec.are_plain_records(records):
        return list(map(dict.copy, records))
    try:
        return [pickle.loads(pickle.dumps(record)) for record in records]  # several times faster than deepcopy
    except pickle.PicklingError, AttributeError, TypeError:
        return [deepcopy(record) for record in records]


def _summary(items: Sequence[Record]) -> str:
    digest = xxhash.xxh3_64()
    for start in range(0, len(items), LARGE_CHUNK_RECORDS):
        some = items[start : start + LARGE_CHUNK_RECORDS]
        try:
            digest.update(msgspec.json.encode(some, enc_hook=_content, order="deterministic"))
        except TypeError, ValueError:  # keys that JSON lacks, or sets that cannot be sorted
            with suppress(UnstorableError):
                digest.update(codec.encode(some))
    return f"{len(items)} items with digest {digest.hexdigest()}"


def _content(value: Any) -> Any:
    """Arrays count by their content. Other objects have no form that is the same in every process."""
    if hasattr(value, "tobytes") and getattr(value, "dtype", None) != "O":
        return xxhash.xxh3_64_hexdigest(value.tobytes())
    return value.tolist() if hasattr(value, "tolist") else type(value).__qualname__
