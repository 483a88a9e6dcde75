"""Lines in bytes. LF, CRLF and a lone CR end one, as in Python's text files; U+2028 and its kin do not."""

import re
from io import BytesIO

from airflow_pipeplugin.data.block import Place, RecordError

_LONE_RETURN = re.compile(rb"\r(?!\n)")


def split_lines(data: bytes) -> list[bytes]:
    """The lines with their ends."""
    return data.splitlines(keepends=True) if b"\r" in data else BytesIO(data).readlines()


def count_lines(data: bytes) -> int:
    """The number of line ends."""
    return data.count(b"\n") + count_lone_returns(data)


def count_lone_returns(data: bytes) -> int:
    return len(_LONE_RETURN.findall(data)) if b"\r" in data else 0


def next_line(data: bytes, start: int) -> int:
    """Where the line after position `start` begins, or 0 if that is not yet known: a last CR may be half a CRLF."""
    feed = data.find(b"\n", start)
    return data.find(b"\r", start, max(feed - 1, 0) if feed >= 0 else -1) + 1 or feed + 1


def last_line(data: bytes | bytearray, start: int = 0, end: int | None = None) -> int:
    """Where the last line that is known to begin between `start` and `end` does so, or 0."""
    end = len(data) if end is None else end
    feed = data.rfind(b"\n", start, end)
    return max(feed, data.rfind(b"\r", max(start, feed), min(end, len(data) - 1))) + 1


def too_long(place: Place, limit: int) -> RecordError:
    size = f"{limit >> 20} MiB" if limit % (1 << 20) == 0 else f"{limit} bytes"
    return RecordError(
        f"{place}: the record is longer than the limit of {size}. "
        "Look for missing line ends or an unclosed quote, or raise max_record_bytes="
    )
