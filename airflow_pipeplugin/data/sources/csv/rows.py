"""Turning lines of CSV into rows, and cells into values."""

import csv
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from airflow_pipeplugin.data.block import Record
from airflow_pipeplugin.data.sources.csv.dialect import Dialect

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def read_rows(lines: Sequence[str], dialect: Dialect) -> Iterator[tuple[int, int, list[str] | None]]:
    """Each row with the range of its lines; None for a line whose quotes do not add up."""
    first = 0
    while first < len(lines):
        base = first
        reader = dialect.reader(_from(lines, base), strict=True)
        try:
            for row in reader:
                end = base + reader.line_num
                yield first, end, row
                first = end
        except csv.Error:
            # An unclosed quote swallows the lines after it, so each of those gets a chance by itself. They end where
            # a lenient reader stops, which is also where chunks may end, so the outcome is the same for any chunks.
            lenient = dialect.reader(_from(lines, first))
            next(lenient)
            yield first, first + 1, None
            for number in range(first + 1, first + lenient.line_num):
                yield number, number + 1, _row_alone(lines[number], dialect)
            first += lenient.line_num


def _from(lines: Sequence[str], start: int) -> Iterator[str]:
    return map(lines.__getitem__, range(start, len(lines))) if start else iter(lines)


def _row_alone(line: str, dialect: Dialect) -> list[str] | None:
    try:
        row: list[str] = next(dialect.reader([line], strict=True))
    except csv.Error:
        return None
    return row


def convert(record: Record, types: Mapping[str, Callable[[str], Any]]) -> None:
    for name, kind in types.items():
        cell = record[name]
        if kind is str:
            continue
        try:
            record[name] = (_TRUTH[cell.strip().lower()] if kind is bool else kind(cell)) if cell.strip() else None
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            raise ValueError(
                f"column {name!r} holds {cell!r:.80}, which {getattr(kind, '__name__', 'its function')} cannot read. "
                "Correct the cell, or give types= a function that reads it"
            ) from error
