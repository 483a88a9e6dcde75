"""Cutting a Parquet file into runs of rows of about equal size, and reading one of them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from airflow_pipeplugin.data.block import RecordError
from airflow_pipeplugin.data.sources.file import File, Window

if TYPE_CHECKING:
    import pyarrow as pa

SLICE_BYTES = 1 << 20  # reading a slice out of order decodes its whole row group, so a large input has none smaller
LARGE_GROUP_BYTES = 32 << 20  # a larger row group is never held whole


class Rows(NamedTuple):
    """Rows of a run of row groups. `skipped` counts the rows of the file before those groups."""

    groups: range
    skipped: int
    start: int
    end: int
    batch: int  # how many rows to decode at once

    def __str__(self) -> str:
        return f"rows {self.skipped + self.start + 1} to {self.skipped + self.end}"


def cut(layout: Sequence[tuple[int, int]], size: int) -> Iterator[list[Rows]]:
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


class Reader:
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

    def read(self, rows: Rows) -> pa.Table:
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
