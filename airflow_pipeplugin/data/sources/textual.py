"""What JSONL, CSV and plain text share: cutting a file between records, without holding more than a chunk of it."""

import codecs
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from airflow_pipeplugin.data.block import Block, Locate, Place, Rejected, lines_of
from airflow_pipeplugin.data.sources.base import Chunks, chunk_size
from airflow_pipeplugin.data.sources.decoding import compression, is_utf8, open_as_utf8, text_start
from airflow_pipeplugin.data.sources.file import READ_AHEAD, File
from airflow_pipeplugin.data.sources.file_source import FileChunks, FileSource
from airflow_pipeplugin.data.sources.lines import count_lines, last_line, split_lines, too_long
from airflow_pipeplugin.data.sources.ranges import ByteRange, RangeReader
from airflow_pipeplugin.data.stream import LARGE_CHUNK_BYTES

MAX_RECORD_BYTES = 256 << 20
HEAD_BYTES = 1 << 20  # a header is judged on this much, whatever the size of a chunk
USUAL_COMPRESSION = 4

# A large file's layout is one of these, or its header and spans.
STREAMED = "streamed"  # it can only be read from its start
BLIND = "blind"  # it is cut at fixed offsets, and each worker finds its own lines


class Segment(NamedTuple):
    """Whole records, as UTF-8."""

    data: bytes
    offset: int
    line: int
    header: Any

    def __str__(self) -> str:
        return f"from line {self.line}"


class Span(NamedTuple):
    """Where whole records lie in a plain file."""

    start: int
    end: int
    line: int

    def __str__(self) -> str:
        return f"from line {self.line}"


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

    def load_header(self, stored: Any) -> Any:
        """The header, from the plain lists that a listing keeps of it."""

    def cuts_blindly(self, size: int) -> bool:
        """Whether to cut at fixed offsets. Small ranges would often hold no start of a line, and leave workers idle."""
        return self.chunk_bytes is not None or size >= LARGE_CHUNK_BYTES // 8

    def last_border(self, data: bytearray, header: Any) -> int:
        """Where the last record that is known to be whole ends, or 0."""
        return last_line(data)

    def estimate(self, file: File) -> int:
        return file.size * USUAL_COMPRESSION if compression(file) else file.size

    def survey(self, file: File, size: int) -> Any:
        if compression(file) or not is_utf8(self.encoding):
            return STREAMED
        if self.cuts_blindly(size):
            return BLIND
        spans = []
        for segment in self.segments(file, size):  # there is always one
            spans.append(Span(segment.offset, segment.offset + len(segment.data), segment.line))
        return segment.header, spans

    def chunks(self, files: list[File], size: int, arrow: bool) -> Chunks:
        return TextualChunks(self, files, size, arrow)

    def segments(self, file: File, size: int) -> Iterator[Segment]:
        """The file from its start, in parts of about `size` bytes."""
        guessed = compression(file) and not self.chunk_bytes  # then parts grow with what has come out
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
                    wanted = max(size, chunk_size(offset)) if guessed else size
                elif wanted > self.max_record_bytes + 1:
                    raise too_long(Place(file.path, line), self.max_record_bytes)
                else:
                    wanted = min(2 * wanted, self.max_record_bytes + 2)

    def lines(self, data: bytes, locate: Locate) -> list[bytes]:
        lines = split_lines(data)
        if len(data) > self.max_record_bytes:
            for number, line in enumerate(lines):
                if len(line.rstrip(b"\r\n")) > self.max_record_bytes:
                    raise too_long(locate(number), self.max_record_bytes)
        return lines


def reject(locate: Locate, origin: int, cause: str, record: bytes) -> Rejected:
    return Rejected(*locate(origin), cause, record.rstrip(b"\r\n").decode(errors="backslashreplace"), origin)


class TextualChunks(FileChunks):
    def __init__(self, source: TextualSource, files: list[File], size: int, arrow: bool) -> None:
        self.source = source
        self.parse = source.parse_table if arrow else source.parse
        self.seekable = all(file.layout != STREAMED for file in files)
        self.ranges = {f.path: RangeReader(f, source.max_record_bytes) for f in files if f.layout == BLIND}
        self.slow_places = self.seekable and bool(self.ranges)
        super().__init__(source, files, size)

    def read_whole(self, file: File) -> list[Block]:
        return [self.read_part(file, segment) for segment in self.source.segments(file, LARGE_CHUNK_BYTES)]

    def count_pieces(self, file: File) -> int:
        if file.layout == STREAMED:
            return 1
        return -(-file.size // self.size) if file.layout == BLIND else len(file.layout[1])

    def parts(self, file: File, piece: int, start: int) -> Iterator[Segment | ByteRange | Span]:
        parts: Iterable[Segment | ByteRange | Span]
        if file.layout == STREAMED:
            parts = self.source.segments(file, self.size)
        elif file.layout == BLIND:
            parts = [ByteRange(piece * self.size, min((piece + 1) * self.size, file.size))]
        else:
            parts = [Span(*file.layout[1][piece])]
        return islice(parts, start, None)

    def read_part(self, file: File, part: Segment | ByteRange | Span) -> Block:
        if isinstance(part, ByteRange):
            data, locate = self.ranges[file.path].read(part)
            return self.parse(data, None, locate)
        locate = lines_of(file.path, part.line)
        if isinstance(part, Segment):
            return self.parse(part.data, part.header, locate)
        return self.parse(file.read(part.start, part.end), self.source.load_header(file.layout[0]), locate)
