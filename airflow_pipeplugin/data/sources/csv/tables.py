"""Parsing CSV straight to Arrow, for the chunks in which that gives the very same records."""

import codecs
import re
from typing import TYPE_CHECKING

from airflow_pipeplugin.data.sources.csv.header import Header

if TYPE_CHECKING:
    import pyarrow as pa


def plain_table(data: bytes, header: Header) -> pa.Table | None:
    """The rows as columns of text, or None if any of them needs a closer look."""
    import pyarrow as pa
    from pyarrow import csv

    delimiter, quoted, spaced = header.dialect
    if spaced or not delimiter.isascii() or not header.names or data.startswith(codecs.BOM_UTF8):
        return None
    mark = re.escape(delimiter.encode())
    if _has_empty_rows(data, mark) or (quoted and b'"' in data and _has_bad_quotes(data, mark)):
        return None
    try:
        return csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=list(header.names)),
            csv.ParseOptions(delimiter=delimiter, quote_char='"' if quoted else False, newlines_in_values=True),
            csv.ConvertOptions(column_types=dict.fromkeys(header.names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None


def _has_empty_rows(data: bytes, mark: bytes) -> bool:
    """Arrow skips only lines with nothing on them. A pattern that starts with one given byte is found quickly."""
    row = rb"[%b \t]++(?![^\r\n])" % mark
    return bool(re.match(row, data)) or any(end in data and re.search(end + row, data) for end in (b"\n", b"\r"))


def _has_bad_quotes(data: bytes, mark: bytes) -> bool:
    """Arrow passes over a quoted cell that is not closed at its end."""
    return not all(re.findall(rb'"(?<![^%b\r\n]")[^"]*+(?:""[^"]*+)*("(?![^%b\r\n]))?' % (mark, mark), data))
