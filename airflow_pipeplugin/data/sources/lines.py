"""Lines in bytes. LF, CRLF and a lone CR end one, as in Python's text files; U+2028 and its kin do not."""

from bisect import bisect_right, insort
from io import BytesIO

from airflow_pipeplugin.data.block import Place
from airflow_pipeplugin.data.sources.file import READ_AHEAD, File


def split_lines(data: bytes) -> list[bytes]:
    """The lines with their ends."""
    return data.splitlines(keepends=True) if b"\r" in data else BytesIO(data).readlines()


def count_lines(data: bytes) -> int:
    """The number of line ends."""
    lone_returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return data.count(b"\n") + lone_returns


def next_line(data: bytes, start: int) -> int:
    """Where the line after position `start` begins, or 0 if that is not yet known: a last CR may be half a CRLF."""
    feed = data.find(b"\n", start)
    return data.find(b"\r", start, max(feed - 1, 0) if feed >= 0 else -1) + 1 or feed + 1


def last_line(data: bytes | bytearray, start: int = 0, end: int | None = None) -> int:
    """Where the last line that is known to begin between `start` and `end` does so, or 0."""
    end = len(data) if end is None else end
    feed = data.rfind(b"\n", start, end)
    return max(feed, data.rfind(b"\r", max(start, feed), min(end, len(data) - 1))) + 1


class LineCounter:
    """Numbers the lines of a file that is read in ranges. Only errors need that, so it counts when asked."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.known = [(0, 1)]  # offsets and their lines, so that many errors cost one pass

    def locate(self, offset: int, lines_on: int) -> Place:
        """The place that is `lines_on` lines after the one that begins at `offset`."""
        position, line = self.known[bisect_right(self.known, offset, key=lambda mark: mark[0]) - 1]
        while position < offset:
            end = min(position + READ_AHEAD, offset)
            data = self.file.read(position, end + 1)
            line += count_lines(data) - count_lines(data[end - position :])  # a CRLF counts where its LF is
            position = end
            insort(self.known, (position, line))
        return Place(self.file.path, line + lines_on)
