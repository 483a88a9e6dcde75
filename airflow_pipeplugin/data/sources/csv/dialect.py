"""How cells are separated and quoted, and telling that from the first rows."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

DELIMITERS = ",;\t|"
SAMPLE_ROWS = 20


class UnclearHeaderError(Exception):
    """The top of the file can be read in more than one way."""


class Dialect(NamedTuple):
    delimiter: str
    quoted: bool
    spaced: bool = False  # spaces after a delimiter are not part of the cell

    def reader(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        csv.field_size_limit(2**31 - 1)  # the limit that counts is the one on records
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            strict=strict,
        )

    def sample(self, lines: Sequence[str], *, strict: bool = False) -> Iterator[list[str]]:
        return islice((row for row in self.reader(lines, strict=strict) if "".join(row).strip()), SAMPLE_ROWS)


def is_blank(line: str, delimiters: str = DELIMITERS) -> bool:
    """Spreadsheets save an empty row as bare delimiters."""
    return not line.strip(delimiters + " \t\r\n")


def find_dialect(lines: Sequence[str], delimiter: str | None, quoted: bool, file_name: str) -> Dialect:
    """The delimiter that splits the first row, and under which most rows are as wide as that one."""
    if delimiter:
        return _with_spacing(Dialect(delimiter, quoted), lines)
    candidates = (Dialect(mark, quoted) for mark in DELIMITERS)
    splitting = [_with_spacing(dialect, lines) for dialect in candidates if len(next(dialect.reader(lines))) > 1]
    if ".tsv" in file_name.lower():
        splitting = [dialect for dialect in splitting if dialect.delimiter == "\t"] or splitting
    if len(splitting) < 2:
        return splitting[0] if splitting else Dialect(",", quoted)
    scores = {dialect: _agreement(dialect, lines) for dialect in splitting}
    best = [dialect for dialect, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        marks = [repr(dialect.delimiter) for dialect in best]
        raise UnclearHeaderError(f"cells may be separated by {' or '.join(marks)}. Say which: delimiter={marks[-1]}")
    return best[0]


def _with_spacing(dialect: Dialect, lines: Sequence[str]) -> Dialect:
    """Finds out whether the first row was typed as `a, b, c`."""
    first = next(dialect.reader(lines))
    return dialect._replace(spaced=len(first) > 1 and all(cell.startswith(" ") for cell in first[1:]))


def _agreement(dialect: Dialect, lines: Sequence[str]) -> int:
    widths: list[int] = []
    with suppress(csv.Error):  # a wrong delimiter cuts quoted cells apart, which leaves their quotes out of place
        widths.extend(map(len, dialect.sample(lines, strict=True)))
    return widths.count(widths[0]) if widths else 0
