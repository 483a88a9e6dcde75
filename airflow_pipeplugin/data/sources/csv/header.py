"""The names of a CSV file's columns, or the reason why its first row may not be them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from airflow_pipeplugin.data.sources.csv.dialect import DELIMITERS, Dialect, UnclearHeaderError

SUBTITLES = 5
REMEDY = "If a title stands above the header, pass skip_rows=; if cells are separated in another way, delimiter="


class Header(NamedTuple):
    names: Sequence[str]  # without the unnamed columns that a delimiter at the end of each line makes
    dialect: Dialect


def column_names(cells: Sequence[str]) -> list[str]:
    """Only the first column may have no name, as in what pandas writes. Other gaps are left by merged headings."""
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    remedy = f"{REMEDY}. To name the columns yourself, pass names= and skip the header"
    if "" in names[1:]:
        raise UnclearHeaderError(f"column {names.index('', 1) + 1} has no name. {remedy}")
    for name, count in Counter(names).items():
        if count > 1:
            raise UnclearHeaderError(f"the header names {name!r} {count} times. {remedy}")
    return names


def check_not_a_title(header: Header, below: Sequence[str], *, guessed: bool) -> None:
    """A title shows itself by a table of another width below it. An odd row among fitting ones is only a bad record."""
    width, dialect = len(header.names), header.dialect
    others = DELIMITERS.replace(dialect.delimiter, "") if guessed and width == 1 else ""
    for mark in dialect.delimiter + others:
        rows = list(dialect._replace(delimiter=mark).sample(below))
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
    if guessed and dialect.spaced:
        row = next(dialect._replace(spaced=False).sample(below), [])
        if row[1:] and not any(cell.startswith(" ") or not cell for cell in row[1:]):
            raise UnclearHeaderError(
                f"this row has a space after each {dialect.delimiter!r} and the next has none, so it may be a title. "
                f"If it is, pass skip_rows=; if it is the header, delimiter={dialect.delimiter!r}"
            )


def fits(row: Sequence[str], width: int) -> bool:
    return len(row) >= width and not any(row[width:])
