"""Parquet files of one schema, joined without decoding them: row groups are copied, and the footer is rewritten.

A footer is a Thrift struct in the compact encoding. Only the fields that hold a position have to change.
"""

from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

MAGIC = b"PAR1"
_TRUE, _FALSE, _BYTE, _INT16, _INT32, _INT64, _DOUBLE, _BINARY, _LIST = range(1, 10)
_STRUCT = 12

# For each field number of a struct: what to add to it, or the same for the structs inside it.
type _Shifts = Mapping[int, int | _Shifts]
_NO_SHIFTS: _Shifts = {}


def splice(files: Iterable[bytes]) -> Iterator[bytes | memoryview]:
    """The pieces of one file that holds the rows of all."""
    merged, written = None, 0
    yield MAGIC
    for file in files:
        start = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
        footer = _shift(file[start:-8], written, merged.num_row_groups if merged else 0)
        metadata = pq.read_metadata(pa.BufferReader(MAGIC + footer + len(footer).to_bytes(4, "little") + MAGIC))
        if merged is None:
            merged = metadata
        else:
            merged.append_row_groups(metadata)
        yield memoryview(file)[len(MAGIC) : start]
        written += start - len(MAGIC)
    assert merged is not None
    ending = pa.BufferOutputStream()
    merged.write_metadata_file(ending)
    yield memoryview(ending.getvalue())[len(MAGIC) :]


def _shift(footer: bytes, size: int, groups: int) -> bytes:
    """The footer of a file whose rows now follow `size` bytes in `groups` row groups."""
    column: _Shifts = {3: {9: size, 11: size}}  # meta_data: data_page_offset, dictionary_page_offset
    row_group: _Shifts = {1: column, 5: size, 7: groups}  # columns, file_offset, ordinal
    edits: list[tuple[int, int, int]] = []
    _scan(footer, 0, _STRUCT, {4: row_group}, edits)
    shifted, copied = bytearray(), 0
    for start, end, value in edits:
        shifted += footer[copied:start]
        while value > 0x7F:
            shifted.append(value & 0x7F | 0x80)
            value >>= 7
        shifted.append(value)
        copied = end
    return bytes(shifted) + footer[copied:]


def _scan(data: bytes, at: int, kind: int, shifts: int | _Shifts, edits: list[tuple[int, int, int]]) -> int:
    """Pass over one value and return where it ends, noting the start, end and new value of each number to shift."""
    if _INT16 <= kind <= _INT64:
        value, end = _varint(data, at)
        if isinstance(shifts, int):
            edits.append((at, end, value + 2 * shifts))  # the lowest bit is the sign
        return end
    if kind == _STRUCT and not isinstance(shifts, int):
        field = 0
        while header := data[at]:
            if header >> 4:
                field, at = field + (header >> 4), at + 1
            else:
                field, at = _varint(data, at + 1)
                field >>= 1
            if header & 0xF > _FALSE:  # the header holds a bool's value
                at = _scan(data, at, header & 0xF, shifts.get(field, _NO_SHIFTS), edits)
        return at + 1
    if kind == _BINARY:
        length, at = _varint(data, at)
        return at + length
    if kind == _LIST:
        header = data[at]
        length, at = _varint(data, at + 1) if header >> 4 == 0xF else (header >> 4, at + 1)
        for _ in range(length):
            at = _scan(data, at, header & 0xF, shifts, edits)
        return at
    return at + {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}[kind]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = bits = 0
    while (byte := data[at]) > 0x7F:
        value, bits, at = value | (byte & 0x7F) << bits, bits + 7, at + 1
    return value | byte << bits, at + 1
