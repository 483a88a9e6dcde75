"""Reading the lines that begin in a range of bytes, without reading what comes before it."""

from bisect import bisect_right, insort
from functools import partial
from typing import NamedTuple

from airflow_pipeplugin.data.block import Locate, Place
from airflow_pipeplugin.data.sources.decoding import text_start
from airflow_pipeplugin.data.sources.file import READ_AHEAD, File
from airflow_pipeplugin.data.sources.lines import count_lines, next_line, too_long

OVERLAP = 64 << 10  # read with each range, so that one request nearly always holds the end of its last line


class ByteRange(NamedTuple):
    start: int
    end: int

    def __str__(self) -> str:
        return f"bytes {self.start} to {self.end}"


class RangeReader:
    def __init__(self, file: File, longest_line: int) -> None:
        self.file = file
        self.longest_line = longest_line
        self.known_lines = [(0, 1)]  # offsets and their lines, so that many errors cost one pass

    def read(self, part: ByteRange) -> tuple[bytes, Locate]:
        base = max(part.start - 1, 0)
        data = self.file.read(base, part.end + OVERLAP)
        first = next_line(data, 0) if part.start else text_start(data, self.file)
        locate = partial(self._locate, base + first)
        if part.start and not 0 < first < part.end - base:
            return b"", locate
        if last := next_line(data, part.end - 1 - base):
            return data[first:last], locate
        end = self._end_of_line(base + len(data) - 1, part.end + self.longest_line)
        if end is None:
            raise too_long(locate(count_lines(data[first:-1])), self.longest_line)
        return data[first:] if end == base + len(data) else self.file.read(base + first, end), locate

    def _end_of_line(self, position: int, limit: int) -> int | None:
        """Keeps nothing of what it reads, so that a line past the limit is refused in little memory."""
        step = OVERLAP
        while position + 1 < self.file.size:
            if position > limit:
                return None
            data = self.file.read(position, position + step)
            if found := next_line(data, 0):
                return position + found
            position, step = position + len(data) - 1, min(2 * step, READ_AHEAD)
        return self.file.size

    def _locate(self, offset: int, lines_on: int) -> Place:
        """Only errors need the number of a line, so lines are counted when asked."""
        position, line = self.known_lines[bisect_right(self.known_lines, offset, key=lambda known: known[0]) - 1]
        while position < offset:
            end = min(position + READ_AHEAD, offset)
            data = self.file.read(position, end + 1)
            line += count_lines(data) - count_lines(data[end - position :])  # a CRLF counts where its LF is
            position = end
            insort(self.known_lines, (position, line))
        return Place(self.file.path, line + lines_on)
