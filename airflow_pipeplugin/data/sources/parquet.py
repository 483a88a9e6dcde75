"""Parquet files as a source."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from airflow_pipeplugin.data.block import Block, RecordError, lines_of
from airflow_pipeplugin.data.sources.base import Chunks
from airflow_pipeplugin.data.sources.file import File
from airflow_pipeplugin.data.sources.file_source import Chunk, FileChunks, FileSource
from airflow_pipeplugin.data.sources.folders import PARQUET
from airflow_pipeplugin.data.sources.row_groups import SLICE_BYTES, Reader, Rows, cut

if TYPE_CHECKING:
    import pyarrow as pa

USUAL_COMPRESSION = 2


@dataclass(frozen=True, kw_only=True)
class Parquet(FileSource):
    name = "read_parquet"
    suffixes = PARQUET
    finest_cut = SLICE_BYTES

    columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.columns is not None and (isinstance(self.columns, str) or not self.columns):
            raise ValueError(f"read_parquet: columns= must be a list of one or more names, not {self.columns!r}")

    def estimate(self, file: File) -> int:
        return sum(size for _, size in file.layout) if file.layout else file.size * USUAL_COMPRESSION

    def survey(self, file: File, size: int) -> list[tuple[int, int]] | None:
        """The rows and bytes of each row group. A dictionary makes stored values smaller than they are in memory."""
        with _blaming(file):
            footer = Reader(file, self.columns).parquet.metadata
        groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        layout = [(g.num_rows, max(g.total_byte_size, 8 * g.num_rows * g.num_columns)) for g in groups]
        return layout if footer.num_rows else None

    def chunks(self, files: list[File], size: int, arrow: bool) -> Chunks:
        import pyarrow.parquet  # noqa: F401 - once here, and not again in each forked worker

        return ParquetChunks(self, files, size)


class ParquetChunks(FileChunks):
    def __init__(self, source: Parquet, files: list[File], size: int) -> None:
        self.columns = source.columns
        self.pieces = {file.path: list(cut(file.layout, size)) for file in files if file.layout}
        self.seekable = all(len(piece) == 1 for pieces in self.pieces.values() for piece in pieces)
        self.reader: Reader | None = None
        super().__init__(source, files, size)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "reader": None}

    def read_whole(self, file: File) -> list[Block]:
        if not file.size:
            return []
        with _blaming(file):
            return [_block(Reader(file, self.columns).parquet.read(self.columns, use_threads=False), file, 0)]

    def count_pieces(self, file: File) -> int:
        return len(self.pieces[file.path])

    def parts(self, file: File, piece: int, start: int) -> Iterator[Rows]:
        return iter(self.pieces[file.path][piece][start:])

    def held_for(self, chunk: Chunk) -> object:
        return chunk.part and (chunk.files, chunk.part.groups)

    def read_part(self, file: File, part: Rows) -> Block:
        with _blaming(file):
            if self.reader is None or self.reader.window.file is not file:
                self.reader = Reader(file, self.columns)
            return _block(self.reader.read(part), file, part.skipped + part.start)


def _block(table: pa.Table, file: File, rows_before: int) -> Block:
    import pyarrow as pa

    from airflow_pipeplugin.data.sinks.padding import unpadded
    from airflow_pipeplugin.data.sinks.schema import conform, load_schema, narrow

    table = conform(table, unpadded(table.schema))
    if file.schema is not None:
        own = load_schema(file.schema)
        table = narrow(table, pa.schema([own.field(name) for name in table.column_names if name in own.names]))
    return Block(table, range(rows_before + 1, rows_before + 1 + len(table)), lines_of(file.path))


@contextmanager
def _blaming(file: File) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        if file.failed_with(error):
            raise
        raise RecordError(f"{file.path} is not a whole Parquet file ({error}). Replace it or leave it out") from error
