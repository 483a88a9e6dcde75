"""What JSONL, CSV and plain text share: cutting a file between records, without holding more than a chunk of it."""

import codecs
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from airflow_pipeplugin.data.block import Block, Place, RecordError, Rejected
from airflow_pipeplugin.data.sources.base import LARGE_CHUNK_BYTES, Chunks
from airflow_pipeplugin.data.sources.decoding import compression, is_utf8, open_as_utf8, text_start
from airflow_pipeplugin.data.sources.file import READ_AHEAD, File
from airflow_pipeplugin.data.sources.files import FileChunks, FileSource
from airflow_pipeplugin.data.sources.lines import LineCounter, count_lines, last_line, next_line, split_lines

MAX_RECORD_BYTES = 256 << 20
HEAD_BYTES = 1 << 20  # a header is judged on this much, whatever the size of a chunk
OVERLAP = 64 << 10  # read with each range, so that one request nearly always holds the end of its last line
USUAL_COMPRESSION = 4
STREAMED = "streamed"  # the layout of a file that can only be read from its start

Locate = Callable[[int], Place]


class Segment(NamedTuple):
    """Whole records, as UTF-8."""

    data: bytes
    offset: int
    line: int
    header: Any

    def __str__(self) -> str:
        return f"from line {self.line}"


class ByteRange(NamedTuple):
    start: int
    end: int

    def __str__(self) -> str:
        return f"bytes {self.start} to {self.end}"


@dataclass(frozen=True, kw_only=True)
class TextualSource(FileSource):
    """A record is a line, unless a subclass says otherwise."""

    encoding: str = "utf-8"
    max_record_bytes: int = MAX_RECORD_BYTES

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"{self.name}: encoding={self.encoding!r} is not one that Python knows") from None

    @abstractmethod
    def parse(self, data: bytes, header: Any, locate: Locate) -> Block:
        """The records in `data`. Their origins count its lines from 0."""

    def parse_table(self, data: bytes, header: Any, locate: Locate) -> Block:
        """The same records, as a table if that is quicker."""
        return self.parse(data, header, locate)

    def read_header(self, head: bytes, file: File) -> tuple[Any, int]:
        """What the start of a file says about its records, and where they begin."""
        return None, 0

    def last_border(self, data: bytearray, header: Any) -> int:
        """Where the last record that is known to be whole ends, or 0."""
        return last_line(data)

    def estimate(self, file: File) -> int:
        return file.size * USUAL_COMPRESSION if compression(file) else file.size

    def survey(self, file: File, size: int) -> Any:
        return STREAMED if compression(file) or not is_utf8(self.encoding) else "ranges"

    def chunks(self, files: list[File], size: int, arrow: bool) -> Chunks:
        return TextualChunks(self, files, size, arrow)

    def segments(self, file: File, size: int) -> Iterator[Segment]:
        """The file from its start, in parts of about `size` bytes."""
        with open_as_utf8(file, self.encoding) as stream:
            head = stream.read(HEAD_BYTES)
            mark = text_start(head, file)
            header, length = self.read_header(head[mark:], file)
            offset = mark + length
            line = 1 + count_lines(head[:offset])
            pending, wanted = bytearray(head[offset:]), size
            while True:
                while len(pending) <= wanted and (more := stream.read(min(wanted + 1 - len(pending), READ_AHEAD))):
                    pending += more
                if len(pending) <= wanted:
                    yield Segment(bytes(pending), offset, line, header)
                    return
                # A long record is searched where it lies; a copy would double the memory that it takes.
                if border := self.last_border(pending if len(pending) == wanted + 1 else pending[: wanted + 1], header):
                    data = bytes(memoryview(pending)[:border])
                    del pending[:border]
                    yield Segment(data, offset, line, header)
                    offset, line = offset + border, line + count_lines(data)
                    # The size was only a guess for a compressed file, so it grows with what has come out.
                    wanted = size = self.chunk_bytes or max(size, min(offset // 128, LARGE_CHUNK_BYTES))
                elif wanted > self.max_record_bytes + 1:
                    raise self.too_long(Place(file.path, line))
                else:
                    wanted = min(2 * wanted, self.max_record_bytes + 2)

    def lines(self, data: bytes, locate: Locate) -> list[bytes]:
        lines = split_lines(data)
        if len(data) > self.max_record_bytes:
            for number, line in enumerate(lines):
                if len(line.rstrip(b"\r\n")) > self.max_record_bytes:
                    raise self.too_long(locate(number))
        return lines

    def too_long(self, place: Place) -> RecordError:
        limit = self.max_record_bytes
        size = f"{limit >> 20} MiB" if limit % (1 << 20) == 0 else f"{limit} bytes"
        return RecordError(
            f"{place}: the record is longer than the limit of {size}. "
            "Look for missing line ends or an unclosed quote, or raise max_record_bytes="
        )


def reject(locate: Locate, origin: int, cause: str, record: bytes) -> Rejected:
    return Rejected(*locate(origin), cause, record.rstrip(b"\r\n").decode(errors="backslashreplace"), origin)


def lines_from(path: str, first: int, lines_on: int) -> Place:
    return Place(path, first + lines_on)


class TextualChunks(FileChunks):
    def __init__(self, source: TextualSource, files: list[File], size: int, arrow: bool) -> None:
        self.source = source
        self.parse = source.parse_table if arrow else source.parse
        self.seekable = all(file.layout != STREAMED for file in files)
        self.counters: dict[str, LineCounter] = {}
        super().__init__(source, files, size)

    def read_whole(self, file: File) -> Iterator[Block]:
        return (self.read_part(file, segment) for segment in self.source.segments(file, LARGE_CHUNK_BYTES))

    def count_pieces(self, file: File) -> int:
        return 1 if file.layout == STREAMED else self.count_ranges(file)

    def parts(self, file: File, piece: int, start: int) -> Iterator[Any]:
        if file.layout == STREAMED:
            return islice(self.source.segments(file, self.size), start, None)
        return iter([self.range(file, piece)][start:])

    def read_part(self, file: File, part: Any) -> Block:
        if isinstance(part, Segment):
            return self.parse(part.data, part.header, partial(lines_from, file.path, part.line))
        return self.read_range(file, part)

    def count_ranges(self, file: File) -> int:
        return -(-file.size // self.size)

    def range(self, file: File, piece: int) -> Any:
        return ByteRange(piece * self.size, min((piece + 1) * self.size, file.size))

    def read_range(self, file: File, part: Any) -> Block:
        """The lines that begin in a range of bytes."""
        counter = self.counters.setdefault(file.path, LineCounter(file))
        base = max(part.start - 1, 0)
        data = file.read(base, part.end + OVERLAP)
        first = next_line(data, 0) if part.start else text_start(data, file)
        if part.start and not 0 < first < part.end - base:
            return Block([], [], partial(counter.locate, 0))
        locate = partial(counter.locate, base + first)
        if last := next_line(data, part.end - 1 - base):
            return self.parse(data[first:last], None, locate)
        end = self._end_of_line(file, base + len(data) - 1, part.end + self.source.max_record_bytes)
        if end is None:
            raise self.source.too_long(locate(count_lines(data[first:])))
        whole = data[first:] if end == base + len(data) else file.read(base + first, end)
        return self.parse(whole, None, locate)

    @staticmethod
    def _end_of_line(file: File, position: int, limit: int) -> int | None:
        """Search on without keeping what was read, so that a line past the limit is refused in little memory."""
        step = OVERLAP
        while position + 1 < file.size:
            if position > limit:
                return None
            data = file.read(position, position + step)
            if found := next_line(data, 0):
                return position + found
            position, step = position + len(data) - 1, min(2 * step, READ_AHEAD)
        return file.size
