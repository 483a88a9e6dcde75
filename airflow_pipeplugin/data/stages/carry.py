"""What is left when a chunk is cut into groups of one size goes on to the next chunk, by way of the parent.

A worker first gives only its count. So just the leftovers travel, and none where chunks end on a group's border.
"""

import pickle
from collections.abc import Generator
from typing import Any, NamedTuple

from airflow_pipeplugin.data.columns import Data, concat, pick
from airflow_pipeplugin.workers.packing import dumps

Pieces = list[bytes]  # pickled, so that the parent need not open them, and no later stage can change them


class Leftover(NamedTuple):
    pieces: Pieces
    replaces: bool  # its chunk has used up the earlier leftovers


def exchange_leftovers(data: Data, size: int) -> Generator[int | Leftover, Any, Data]:
    """The worker's half. Returns what earlier chunks left over."""
    total = len(data) + (yield len(data))
    if total == len(data) and not total % size:
        return []
    own = pick(data, range(max(0, len(data) - total % size), len(data)))
    return _opened((yield Leftover(_sealed(own), total >= size)))


class Carrier:
    """The parent's half."""

    def __init__(self, size: int, carry: Data | None) -> None:
        self._size, self._count = size, len(carry or ())
        self._ahead = self._committed = _sealed(carry or [])

    def decide(self, summary: int | Leftover) -> tuple[int | Pieces, Pieces]:
        if isinstance(summary, int):
            earlier, self._count = self._count, (self._count + summary) % self._size
            return earlier, []
        pieces = self._ahead
        self._ahead = summary.pieces if summary.replaces else pieces + summary.pieces
        return pieces, self._ahead

    def commit(self, change: Pieces) -> None:
        self._committed = change

    def state(self) -> Data:
        return _opened(self._committed)


def _sealed(data: Data) -> Pieces:
    return [dumps(data)] if len(data) else []


def _opened(pieces: Pieces) -> Data:
    return concat([pickle.loads(piece) for piece in pieces])
