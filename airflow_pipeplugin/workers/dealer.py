"""Decides how many items a stream hands out ahead, and to which workers. No result depends on it."""

from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

from airflow_pipeplugin.workers.ticket import Ticket
from airflow_pipeplugin.workers.worker import Worker

LONGEST_ROW = 16  # items
ROW_BYTES = 64 << 20  # of values
MOST_ITEMS = 64  # in all workers' rows, as the pool looks at each whenever one moves


class Dealer:
    """An item goes to the least busy worker, unless it is kin to the one before and so joins that worker's row.

    One worker's row leaves the others idle unless they get rows too, so the stream then reads further ahead. It does
    so only as far as the latest items show that to take little time and memory.
    """

    def __init__(self, workers: int, prefetch: int, kin: Callable[[Any], object], row_seconds: float) -> None:
        self._workers, self._prefetch, self._kin, self._seconds = workers, prefetch, kin, row_seconds
        self._cap = min(LONGEST_ROW, MOST_ITEMS // workers) if workers > 1 else 1
        self._latest: deque[tuple[float, int]] = deque(maxlen=self._cap * workers)  # time of delivery, and bytes
        self._allowed = 1  # the length of a row, at the present pace
        self._wanted = 0  # the longest row since kin began to come, and the item that shows where it ends
        self._row = 0

    @property
    def room(self) -> int:
        """How many items may be under way."""
        return self._workers * max(self._prefetch, min(self._wanted, self._allowed))

    def delivered(self, ticket: Ticket) -> None:
        if self._cap <= 1 or self._kin(ticket.item) is None:
            self._allowed, self._wanted = 1, 0
            return
        self._latest.append((now := monotonic(), ticket.nbytes))
        sizes = [size for then, size in self._latest if now - then < self._seconds]
        self._allowed = min(len(sizes) // self._workers, ROW_BYTES // max(1, *sizes))

    def worker_for(self, item: Any, window: Sequence[Ticket], workers: Sequence[Worker]) -> Worker:
        kin = self._kin(item)
        if window and self._row < self._allowed and kin is not None and kin == self._kin(window[-1].item):
            self._row += 1
            self._wanted = max(self._wanted, self._row + 1)
            return workers[window[-1].worker.id]
        self._row = 1
        busy = [ticket.worker for ticket in window if not ticket.ended]
        return min(workers, key=busy.count)
