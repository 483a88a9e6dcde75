"""Names for a task's feeds, namespaces and folders that a retry, running from the top, arrives at again."""

import threading
from collections import Counter
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from airflow_pipeplugin.runtime.context.feed import Pass


class Place(NamedTuple):
    key: str  # such as "feed 2", or "feed 1/17/feed 1" for the first feed within batch 17 of the first
    within: Pass | None = None
    batch: int = 0
    concurrent: bool = False  # made by another thread than the task's own


class Nesting:
    """The passes that the task's own thread is in, outermost first."""

    def __init__(self) -> None:
        self.open: list[Pass] = []
        self._thread = threading.current_thread()
        self._counts: Counter[str] = Counter()

    def in_own_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def next_place(self, kind: str) -> Place:
        if not self.in_own_thread():
            return Place(self._number(f"{threading.current_thread().name}: {kind}"), concurrent=True)
        if not self.open:
            return Place(self._number(kind))
        inner = self.open[-1]
        return Place(self._number(f"{inner.key}/{inner.index}/{kind}"), inner, inner.index)

    def leave(self, current: Pass) -> None:
        if current in self.open:
            self.open.remove(current)

    def leave_batch(self, outer: Pass, *tables: dict[str, Any]) -> None:
        """Drop what belonged to the batches that a pass has behind it."""
        for table in (self._counts, *tables):
            for key in [key for key in table if key.startswith(f"{outer.key}/")]:
                del table[key]

    def can_stand_at(self, at: Pass) -> bool:
        """Whether a retry can find its way back to a point between two batches of this pass."""
        if at is self.open[0]:  # any others advance beside it, as with zip
            return all(other.place.within is None for other in self.open)
        return (
            at is self.open[-1]
            and self.open[0].place.within is None
            and all(
                inner.place.within is outer and inner.place.batch == outer.index for outer, inner in pairwise(self.open)
            )
        )

    def _number(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix} {self._counts[prefix]}"
