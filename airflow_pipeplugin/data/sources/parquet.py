"""Parquet files, read by row groups and by slices of large ones."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow_pipeplugin.data.block import Block, Place, RecordError
from airflow_pipeplugin.data.sources.base import Chunks
from airflow_pipeplugin.data.sources.file import File, Window
from airflow_pipeplugin.data.sources.files import FileChunks, FileSource
from airflow_pipeplugin.data.sources.folders import PARQUET

if TYPE_CHECKING:
    import pyarrow as pa

USUAL_COMPRESSION = 2
SLICE_BYTES = 1 << 20  # reading a slice out of order decodes its whole row group, so a large input has none smaller
LARGE_GROUP_BYTES = 32 << 20  # a larger row group is never held whole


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
            footer = _Reader(file, self.columns).parquet.metadata
        groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        layout = [(g.num_rows, max(g.total_byte_size, 8 * g.num_rows * g.num_columns)) for g in groups]
        return layout if footer.num_rows else None

    def chunks(self, files: list[File], size: int, arrow: bool) -> Chunks:
        import pyarrow.parquet  # noqa: F401 - once here, and not again in each forked worker

        return ParquetChunks(self, files, size)


class Rows(NamedTuple):
    """Rows of a run of row groups. `skipped` counts the rows of the file before those groups."""

    groups: range
    skipped: int
    start: int
    end: int
    batch: int  # how many rows to decode at once

    def __str__(self) -> str:
        return f"rows {self.skipped + self.start + 1} to {self.skipped + self.end}"


def _pieces(layout: Sequence[tuple[int, int]], size: int) -> Iterator[list[Rows]]:
    """Small row groups are joined, and others sliced. Slices that must be read in order form one piece."""
    large = LARGE_GROUP_BYTES if size < SLICE_BYTES else 8 * size
    first = skipped = rows = filled = 0
    for number, (count, weight) in enumerate(layout):
        rows, filled = rows + count, filled + weight
        if number + 1 < len(layout) and filled + layout[number + 1][1] <= size:
            continue
        if rows:
            step = -(-rows // max(1, round(filled / size)))
            batch = step if filled > large else rows
            groups = range(first, number + 1)
            slices = [Rows(groups, skipped, at, min(at + step, rows), batch) for at in range(0, rows, step)]
            yield from [slices] if filled > large else ([one] for one in slices)
        first, skipped, rows, filled = number + 1, skipped + rows, 0, 0


class ParquetChunks(FileChunks):
    def __init__(self, source: Parquet, files: list[File], size: int) -> None:
        self.columns = source.columns
        self.pieces = {file.path: list(_pieces(file.layout, size)) for file in files if file.layout}
        self.seekable = all(len(piece) == 1 for pieces in self.pieces.values() for piece in pieces)
        self.reader: _Reader | None = None
        super().__init__(source, files, size)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "reader": None}

    def read_whole(self, file: File) -> list[Block]:
        if not file.size:
            return []
        with _blaming(file):
            return [_block(_Reader(file, self.columns).parquet.read(self.columns, use_threads=False), file, 0)]

    def count_pieces(self, file: File) -> int:
        return len(self.pieces[file.path])

    def parts(self, file: File, piece: int, start: int) -> Iterator[Rows]:
        return iter(self.pieces[file.path][piece][start:])

    def read_part(self, file: File, part: Rows) -> Block:
        with _blaming(file):
            if self.reader is None or self.reader.window.file is not file:
                self.reader = _Reader(file, self.columns)
            return _block(self.reader.read(part), file, part.skipped + part.start)


def _block(table: "pa.Table", file: File, rows_before: int) -> Block:
    from airflow_pipeplugin.data.sinks.padding import unpadded
    from airflow_pipeplugin.data.sinks.schema import conform

    table = conform(table, unpadded(table.schema))
    return Block(table, range(rows_before + 1, rows_before + 1 + len(table)), partial(Place, file.path))


class _Reader:
    """Parquet cannot seek inside a row group, so a worker keeps its place there from one slice to the next."""

    def __init__(self, file: File, columns: Sequence[str] | None) -> None:
        import pyarrow.parquet as pq

        self.window = Window(file)
        self.window.hold(max(file.size - (1 << 18), 0), file.size)  # the footer, or all of a small file
        self.parquet = pq.ParquetFile(self.window, pre_buffer=False, buffer_size=1 << 20)
        self.columns = columns
        names = self.parquet.schema_arrow.names
        missing = [column for column in columns or () if column not in names]
        if missing and self.parquet.metadata.num_rows:  # an empty dataset has no columns
            raise RecordError(f"{file.path} has no column {missing[0]!r}. Its columns are {names}")
        self.groups = range(0)
        self.batches: Iterator[pa.RecordBatch] = iter(())
        self.held: list[tuple[int, pa.RecordBatch]] = []  # decoded batches, each with its first row
        self.decoded = 0

    def read(self, rows: Rows) -> "pa.Table":
        import pyarrow as pa

        if rows.groups != self.groups or not self.held or rows.start < self.held[0][0]:
            self._restart(rows)
        while self.decoded < rows.end:
            self.held = [(start, batch) for start, batch in self.held if start + len(batch) > rows.start]
            self.held.append((self.decoded, batch := next(self.batches)))
            self.decoded += len(batch)
        table = pa.Table.from_batches([batch for _, batch in self.held])
        return table.slice(rows.start - self.held[0][0], rows.end - rows.start)

    def _restart(self, rows: Rows) -> None:
        start, end = self._bytes_of(rows.groups)
        if self.columns is None and end - start <= LARGE_GROUP_BYTES:
            self.window.hold(start, end)  # one request, not one for each column
        self.batches = self.parquet.iter_batches(rows.batch, list(rows.groups), self.columns, use_threads=False)
        self.groups, self.held, self.decoded = rows.groups, [], 0

    def _bytes_of(self, groups: range) -> tuple[int, int]:
        first, last = (self.parquet.metadata.row_group(number) for number in (groups[0], groups[-1]))
        left, right = first.column(0), last.column(last.num_columns - 1)
        start, end = (column.dictionary_page_offset or column.data_page_offset for column in (left, right))
        return start, end + right.total_compressed_size


@contextmanager
def _blaming(file: File) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        if file.failed_with(error):
            raise
        raise RecordError(f"{file.path} is not a whole Parquet file ({error}). Replace it or leave it out") from error
