"""Delimited text with a header."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile
from typing import Any

from airflow_pipeplugin.data.block import Block, Locate, Place, Record, RecordError, Rejected
from airflow_pipeplugin.data.sources.csv.borders import last_border
from airflow_pipeplugin.data.sources.csv.dialect import Dialect, UnclearHeaderError, find_dialect, is_blank
from airflow_pipeplugin.data.sources.csv.header import REMEDY, Header, check_not_a_title, column_names, fits
from airflow_pipeplugin.data.sources.csv.rows import convert, read_rows
from airflow_pipeplugin.data.sources.csv.tables import plain_table
from airflow_pipeplugin.data.sources.decoding import bad_byte
from airflow_pipeplugin.data.sources.file import File
from airflow_pipeplugin.data.sources.folders import CSV
from airflow_pipeplugin.data.sources.lines import last_line, split_lines, too_long
from airflow_pipeplugin.data.sources.textual import HEAD_BYTES, TextualSource, reject

_BAD_QUOTES = (
    "a cell starts with a quote that is not closed at the cell's end. "
    'Write a quote inside a quoted cell as "", or pass quoted=False if quotes are plain text in this file'
)


@dataclass(frozen=True, kw_only=True)
class Csv(TextualSource):
    name = "read_csv"
    suffixes = CSV

    delimiter: str | None = None
    skip_rows: int = 0
    names: Sequence[str] | None = None
    types: Mapping[str, Callable[[str], Any]] | None = None
    quoted: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ValueError(f"read_csv: delimiter= must be one character, such as ';', not {self.delimiter!r}")
        if self.skip_rows < 0:
            raise ValueError(f"read_csv: skip_rows= counts lines, so it cannot be {self.skip_rows}")
        if self.names is not None and (isinstance(self.names, str) or len(set(self.names)) != len(self.names)):
            raise ValueError(f"read_csv: names= must be a list of different names, not {self.names!r}")
        for column, kind in (self.types or {}).items():
            if not callable(kind):
                raise TypeError(
                    f"read_csv: the type of {column!r} must be int, float, bool or a function, not {kind!r}"
                )

    def read_header(self, head: bytes, file: File) -> tuple[Header, int]:
        whole = len(head) < HEAD_BYTES - 3  # less a byte-order mark
        raw = split_lines(head if whole else head[: last_line(head)])
        lines = list(dropwhile(is_blank, (line.decode(errors="surrogateescape") for line in raw[self.skip_rows :])))
        first = len(raw) - len(lines)
        try:
            header, length = self._header(lines, file)
            if not whole and not lines and (self.names is None or len(raw) < self.skip_rows):
                raise UnclearHeaderError("the header does not end within the first MiB of the file")
            b"".join(raw[first : first + length]).decode()
        except UnclearHeaderError as error:
            raise RecordError(f"{Place(file.path, first + 1)}: {error}") from None
        except UnicodeDecodeError as error:
            raise RecordError(f"{Place(file.path, first + 1)}: {bad_byte(error, self.encoding)}") from None
        return header, sum(map(len, raw[: first + length]))

    def _header(self, lines: list[str], file: File) -> tuple[Header, int]:
        """The header, and how many of these lines it takes."""
        if not lines:
            return Header(self.names or [], Dialect(self.delimiter or ",", self.quoted)), 0
        dialect = find_dialect(lines, self.delimiter, self.quoted, file.name)
        if self.names is not None:
            header, length = Header(self.names, dialect._replace(spaced=False)), 0
        else:
            _, length, cells = next(read_rows(lines, dialect))
            if cells is None:
                raise UnclearHeaderError(f"{_BAD_QUOTES}. {REMEDY}")
            header = Header(column_names(cells), dialect)
            check_not_a_title(header, lines[length:], guessed=self.delimiter is None)
        if unknown := [column for column in self.types or () if column not in header.names]:
            raise UnclearHeaderError(f"types= names {unknown[0]!r}, but the columns are {header.names}. {REMEDY}")
        return header, length

    def last_border(self, data: bytearray, header: Header) -> int:
        return last_border(data, header.dialect)

    def cuts_blindly(self, size: int) -> bool:
        """Whether a line end lies inside quotes depends on all that comes before it."""
        return False

    def load_header(self, stored: Any) -> Header:
        names, dialect = stored
        return Header(names, Dialect(*dialect))

    def parse_table(self, data: bytes, header: Header, locate: Locate) -> Block:
        as_records = partial(self.parse, data, header, locate)
        if self.types or len(data) > self.max_record_bytes or (table := plain_table(data, header)) is None:
            return as_records()
        return Block(table, range(len(table)), _PlacesOfRows(as_records))

    def parse(self, data: bytes, header: Header, locate: Locate) -> Block:
        raw = split_lines(data)
        try:
            lines, suspect = list(map(bytes.decode, raw)), len(data) > self.max_record_bytes
        except UnicodeDecodeError:
            lines, suspect = [line.decode(errors="surrogateescape") for line in raw], True
        names, width, types = header.names, len(header.names), self.types
        records: list[Record] = []
        origins: list[int] = []
        bad: list[Rejected] = []
        for first, end, row in read_rows(lines, header.dialect):
            if suspect and len(text := b"".join(raw[first:end]).rstrip(b"\r\n")) > self.max_record_bytes:
                raise too_long(locate(first), self.max_record_bytes)
            try:
                if suspect:
                    text.decode()
                if not row or len(row) != width or not row[0].strip():
                    if is_blank(lines[first], header.dialect.delimiter):
                        continue
                    row = _fit(row, width)
                record = dict(zip(names, row))  # noqa: B905 - the keyword would cost a third of this loop
                if types:
                    convert(record, types)
            except ValueError as error:
                cause = bad_byte(error, self.encoding) if isinstance(error, UnicodeDecodeError) else str(error)
                bad.append(reject(locate, first, cause, b"".join(raw[first:end])))
            else:
                records.append(record)
                origins.append(first)
        return Block(records, origins, locate, bad)


def _fit(row: list[str] | None, width: int) -> list[str]:
    if row is None:
        raise ValueError(_BAD_QUOTES)
    if not fits(row, width):
        raise ValueError(f"the row has {len(row)} cell{'s' * (len(row) != 1)}, but the header has {width}. {REMEDY}")
    return row


@dataclass
class _PlacesOfRows:
    """Arrow does not say on which line a row began, so the first error has its chunk parsed again."""

    parse: Callable[[], Block]
    block: Block | None = None

    def __call__(self, row: int) -> Place:
        self.block = self.block or self.parse()
        return self.block.place(row)
