"""What every sink does. Building one loads no library, so each format's code is in a module of its own."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol, cast

from airflow_pipeplugin.collector import collector_paused
from airflow_pipeplugin.data.block import Block, Record
from airflow_pipeplugin.data.references import Blob
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.state.storage import Storage

if TYPE_CHECKING:
    import pyarrow as pa

    from airflow_pipeplugin.data.sinks.staging import PartFields, Pocket, Staged

Pieces = Iterable[bytes | memoryview]


class Encoded(NamedTuple):
    """One block, as a file."""

    data: bytes
    layout: int = 0  # equal for blocks of one schema
    tiny: bool = False  # better encoded again, together with its neighbours


class Format(Protocol):
    """The module of a file format."""

    def encode(self, block: Block) -> Encoded: ...

    def records(self, folder: Storage, names: list[str], schema: bytes) -> Iterator[Record]: ...

    def table(self, folder: Storage, names: list[str], schema: bytes) -> pa.Table: ...

    def schema_of(self, folder: Storage, names: list[str], schema: bytes) -> pa.Schema: ...

    def common_schema(self, staged: Staged, earlier: bytes) -> bytes:
        """The schema for these parts and for what the folder already holds; empty if the format needs none."""

    def join(self, staged: Staged, indexes: range, schema: bytes) -> Pieces:
        """One file with the records of these parts."""

    def rewrite(self, folder: Storage, name: str, schema: bytes) -> Pieces:
        """A published file in a wider schema. Only a format that has schemas needs this."""


@collector_paused()
def load_format(extension: str) -> Format:
    return cast(Format, import_module(f"{__package__}.{extension}"))


@dataclass(frozen=True)
class Sink:
    """With no path, the dataset lives in the workspace."""

    path: str | os.PathLike[str] | Blob | None = None

    name: ClassVar[str]
    extension: ClassVar[str]
    arrow: ClassVar[bool]  # whether it prefers tables to dicts

    def folder(self, setting: Setting) -> Storage | None:
        """The user's own folder, if there is one."""
        return None if self.path is None else Storage.at(setting.render(os.fspath(setting.resolve(self.path))))

    def destination(self, setting: Setting) -> Storage:
        return self.folder(setting) or setting.staging / f"{setting.generation}-dataset"

    def prepare(self) -> None:
        """Load what `write` needs, so that forked workers share it."""
        load_format(self.extension)

    def write(self, block: Block, parts: Storage, generation: int, pocket: Pocket | None = None) -> PartFields | None:
        """Stage a block, unless it is empty."""
        from airflow_pipeplugin.data.sinks.staging import stage

        if not len(block):
            return None
        return stage(load_format(self.extension).encode(block), block, parts, generation, pocket)


class ParquetSink(Sink):
    name = "write_parquet"
    extension = "parquet"
    arrow = True


class JsonlSink(Sink):
    name = "write_jsonl"
    extension = "jsonl"
    arrow = False
