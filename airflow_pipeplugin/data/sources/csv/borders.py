"""Finding the line ends that are outside quotes, without parsing all that comes before them.

Only a run of an odd number of quotes matters. Inside a quoted cell it closes the cell. Outside, it opens one if it
starts a cell, and is otherwise plain text, as in `5" nail`. So after a run that does not start a cell we are outside
either way, and the search can begin at any such run.
"""

import re

from airflow_pipeplugin.data.sources.csv.dialect import Dialect
from airflow_pipeplugin.data.sources.lines import last_line

_ODD_RUN = re.compile(rb'"(?<!"")(?:"")*+(?!")')


def last_border(data: bytearray, dialect: Dialect) -> int:
    """Where the last whole record ends, or 0. `data` starts with a record."""
    if not dialect.quoted or b'"' not in data:
        return last_line(data)
    window = 4096
    while True:
        start = max(len(data) - window, 0)
        if (border := _search(data, start, dialect)) or start == 0:
            return border
        window *= 16


def _search(data: bytearray, start: int, dialect: Dialect) -> int:
    border = 0
    known = start == 0
    outside_since: int | None = start
    for run in _ODD_RUN.finditer(data, start):
        starts_cell = _starts_cell(data, run.start(), dialect)
        if not known:
            known, outside_since = not starts_cell, run.end()
        elif outside_since is None:
            outside_since = run.end()
        elif starts_cell:
            border = last_line(data, outside_since, run.start()) or border
            outside_since = None
    if known and outside_since is not None:
        return last_line(data, outside_since) or border
    return border


def _starts_cell(data: bytearray, position: int, dialect: Dialect) -> bool:
    while dialect.spaced and data.endswith(b" ", 0, position):
        position -= 1
    return position == 0 or data.endswith((dialect.delimiter.encode(), b"\n", b"\r"), 0, position)
