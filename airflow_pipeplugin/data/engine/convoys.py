"""A feed's units of work are small, in case a function makes records large or takes long. Where neither is so, the
messages cost more than the work, and neighbouring units go to a worker as one. No record depends on that.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, starmap
from operator import attrgetter
from time import monotonic
from typing import NamedTuple

from airflow_pipeplugin.data.engine.work import Item, Result, Step
from airflow_pipeplugin.data.stages.map_batches import MapBatches
from airflow_pipeplugin.data.stages.take import Take

MOST_UNITS, MOST_BYTES = 32, 2 << 20  # of a convoy
RECENT_SECONDS = 0.1
TURNS = 4  # each worker does at least this many convoys in that time


class _Delivery(NamedTuple):
    time: float
    units: float
    nbytes: int


class Convoys:
    """They start at one unit, and grow as far as the latest results allow."""

    def __init__(self, workers: int) -> None:
        self._turns = TURNS * workers
        self._recent: deque[_Delivery] = deque()
        self._units, self._bytes = 0.0, 0  # of those

    @staticmethod
    def suit(steps: Iterable[Step]) -> bool:
        """The calls of `map_batches`, and the last batch after a `take`, depend on where units end."""
        return not any(isinstance(stage, MapBatches | Take) for _, stage in steps)

    def of(self, items: Iterable[Item]) -> Iterator[Item]:
        return chain.from_iterable(starmap(self._joined, groupby(items, attrgetter("family"))))

    def delivered(self, item: Item, result: Result, nbytes: int) -> None:
        """Records that were dropped do not count, since they do not show what the next ones will cost."""
        units = (1 + len(item.following)) * min(1, result.kept / max(result.read, 1))
        self._recent.append(_Delivery(now := monotonic(), units, nbytes))
        self._units, self._bytes = self._units + units, self._bytes + nbytes
        while self._recent[0].time < now - RECENT_SECONDS:
            old = self._recent.popleft()
            self._units, self._bytes = self._units - old.units, self._bytes - old.nbytes

    def _joined(self, family: object, items: Iterator[Item]) -> Iterator[Item]:
        for first in items:
            yield first if family is None else first._replace(following=tuple(islice(items, self._length() - 1)))

    def _length(self) -> int:
        by_time, by_size = self._units / self._turns, self._units * MOST_BYTES / max(self._bytes, 1)
        return max(1, int(min(by_time, by_size, MOST_UNITS)))
