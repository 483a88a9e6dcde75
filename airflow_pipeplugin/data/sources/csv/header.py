"""Reading the top of a CSV file: its delimiter and column names, or the reason why they are in doubt."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

DELIMITERS = ",;\t|"
SAMPLE_ROWS = 20
SUBTITLES = 5
REMEDY = "If a title stands above the header, pass skip_rows=; if cells are separated in another way, delimiter="


class Header(NamedTuple):
    names: Sequence[str]  # without the unnamed columns that a delimiter at the end of each line makes
    delimiter: str


class UnclearHeaderError(Exception):
    """The top of the file can be read in more than one way."""


def row_reader(lines: Iterable[str], delimiter: str, quoted: bool, *, strict: bool = False) -> Any:
    csv.field_size_limit(2**31 - 1)  # the limit that counts is the one on records
    return csv.reader(
        lines, delimiter=delimiter, strict=strict, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    )


def is_blank(line: str, delimiters: str = DELIMITERS) -> bool:
    """Spreadsheets save an empty row as bare delimiters."""
    return not line.strip(delimiters + " \t\r\n")


def find_delimiter(lines: Sequence[str], quoted: bool) -> str:
    """The delimiter that splits the first row, and under which most rows are as wide as that one."""
    splitting = [mark for mark in DELIMITERS if len(next(row_reader(lines, mark, quoted))) > 1]
    if len(splitting) < 2:
        return splitting[0] if splitting else ","
    scores = {mark: _agreement(lines, mark, quoted) for mark in splitting}
    best = [mark for mark, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise UnclearHeaderError(
            f"cells may be separated by {' or by '.join(map(repr, best))}. Say which, as in delimiter={best[-1]!r}"
        )
    return best[0]


def _agreement(lines: Sequence[str], delimiter: str, quoted: bool) -> int:
    """A wrong delimiter also cuts quoted cells apart, which leaves their quotes out of place."""
    widths: list[int] = []
    try:
        widths.extend(map(len, _sample(lines, delimiter, quoted, strict=True)))
    except csv.Error:
        return widths.count(widths[0]) if widths else 0
    return widths.count(widths[0])


def _sample(lines: Sequence[str], delimiter: str, quoted: bool, *, strict: bool = False) -> Iterator[list[str]]:
    rows = row_reader(lines, delimiter, quoted, strict=strict)
    return islice((row for row in rows if "".join(row).strip()), SAMPLE_ROWS)


def column_names(cells: Sequence[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    for name, count in Counter(names).items():
        if count > 1:
            problem = f"names {name!r} {count} times" if name else "has several columns without a name"
            raise UnclearHeaderError(f"the header {problem}. {REMEDY}; to name the columns yourself, names=")
    return names


def check_not_a_title(header: Header, below: Sequence[str], quoted: bool, *, guessed: bool) -> None:
    """A title shows itself by a table of another width below it. An odd row among fitting ones is only a bad record."""
    width = len(header.names)
    for mark in DELIMITERS if guessed and width == 1 else header.delimiter:
        rows = list(_sample(below, mark, quoted))
        for _ in range(SUBTITLES):
            if width == 1 and rows and not any(rows[0][1:]):
                del rows[0]
        if len(rows) < 2 or fits(rows[0], width):
            continue
        if sum(len(row) == len(rows[0]) for row in rows) >= 0.75 * len(rows):
            raise UnclearHeaderError(
                f"the header names {width} column{'s' * (width != 1)}, "
                f"but the rows below have {len(rows[0])}, separated by {mark!r}. {REMEDY}"
            )


def fits(row: Sequence[str], width: int) -> bool:
    return len(row) >= width and not any(row[width:])
