"""A source of the user's own: one function lists the chunks, and another reads one."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import xxhash

from airflow_pipeplugin.data.block import Block, lines_of
from airflow_pipeplugin.data.sources.base import Chunks, Source
from airflow_pipeplugin.data.stages.base import map_leaves
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.state import codec


@dataclass(frozen=True)
class Custom(Source):
    name = "from_chunks"

    list_fn: Callable[..., Iterable[Any]]
    read_fn: Callable[..., Any]
    args: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    def freeze(self, setting: Setting, taken: Set[bytes] = frozenset()) -> tuple[Any, ...]:
        keys = self._bind(self.list_fn, setting)()
        return tuple(key for key in keys if not taken or _identity(key) not in taken)

    def freeze_again(self, setting: Setting, taken: Set[bytes]) -> tuple[Any, ...]:
        return tuple(key for key in self.freeze(setting) if _identity(key) in taken)

    def open(self, listing: tuple[Any, ...], setting: Setting, *, verify: bool, arrow: bool = False) -> Chunks:
        return CustomChunks(listing, self._bind(self.read_fn, setting))

    def identities(self, listing: tuple[Any, ...]) -> list[bytes]:
        return [_identity(key) for key in listing]

    def _bind(self, function: Callable[..., Any], setting: Setting) -> Callable[..., Any]:
        return partial(function, **map_leaves(setting.resolve, dict(self.args)))


def _identity(key: Any) -> bytes:
    return xxhash.xxh3_128_digest(codec.encode(key, name="a chunk of from_chunks"))


class CustomChunks(Chunks):
    def __init__(self, keys: tuple[Any, ...], read_fn: Callable[[Any], Any]) -> None:
        self.keys = keys
        self.read_fn = read_fn

    def __len__(self) -> int:
        return len(self.keys)

    def read(self, chunk: int) -> Block:
        try:
            data = self.read_fn(self.keys[chunk])
        except StopIteration as error:
            raise RuntimeError(f"read_fn raised StopIteration for {self.describe(chunk)}") from error
        if not hasattr(data, "to_batches"):  # an Arrow table stays one
            data = self._records(data, chunk)
        return Block(data, range(1, len(data) + 1), lines_of(self.describe(chunk)))

    def describe(self, chunk: int) -> str:
        return f"chunk {self.keys[chunk]!r:.200}"

    def _records(self, data: Any, chunk: int) -> list[dict[str, Any]]:
        """Copies, since the function may hand out dicts that it keeps or fills again."""
        records = []
        for record in data if isinstance(data, Iterable) else [data]:
            if not hasattr(record, "keys"):
                raise TypeError(
                    f"read_fn must give dicts or an Arrow table, "
                    f"but gave a {type(record).__name__} for {self.describe(chunk)}"
                )
            records.append(dict(record))
        return records
