"""Finding where two sequences hold the very same objects, at the speed of memcmp.

Comparing addresses rather than values is both faster and stricter: it tells 1 from True, and a NaN matches itself.
It is sound because a `Lineup` keeps its objects alive, so that no address is reused.
"""

from collections.abc import Iterable, Iterator
from itertools import compress
from operator import is_not
from typing import Any, NamedTuple

from airflow_pipeplugin.state.deltas.addresses import WORD, addresses_of, are_same

BLOCK = 128  # objects that are compared at once
ANCHOR = 16  # objects in a row that must match before two sequences count as back in step


class Run(NamedTuple):
    """A stretch that two sequences share: where it starts in each, and its length."""

    old: int
    new: int
    length: int


class Lineup:
    """The objects that a container held at one moment."""

    def __init__(self, items: Iterable[Any]) -> None:
        self.items = tuple(items)

    def addresses(self, start: int, count: int) -> bytes:
        return addresses_of(self.items, start, start + count)

    def runs(self, new: Lineup) -> Iterator[Run]:
        """Stretches of identical objects, rising in both sequences. The search is greedy, and may miss short ones."""
        place: tuple[int, int] | None = (0, 0)
        while place:
            if length := self._shared_length(new, *place):
                yield Run(*place, length)
            place = self._next_match(new, place[0] + length, place[1] + length)

    def gaps(self, new: Lineup, runs: list[Run]) -> Iterator[tuple[slice, slice]]:
        """What lies before, between and after the runs, in each sequence."""
        i = j = 0
        for run in [*runs, Run(len(self.items), len(new.items), 0)]:
            if (i, j) != (run.old, run.new):
                yield slice(i, run.old), slice(j, run.new)
            i, j = run.old + run.length, run.new + run.length

    def unlike_blocks(self, new: Lineup, run: Run) -> Iterator[Run]:
        """The pieces of a stretch in which the two sequences do not hold the same objects."""
        i, j, length = run
        if length <= BLOCK:
            yield run
            return
        offset = 0
        while (offset := offset + self._shared_length(new, i + offset, j + offset)) < length:
            yield Run(i + offset, j + offset, min(BLOCK, length - offset))
            offset += BLOCK

    def _shared_length(self, new: Lineup, i: int, j: int) -> int:
        """How many objects are identical from these positions on. The stride grows while all match, then shrinks."""
        limit = min(len(self.items) - i, len(new.items) - j)
        done, stride, growing = 0, 8 * BLOCK, True
        if limit > BLOCK:
            while done < limit and stride >= BLOCK // 4:
                count = min(stride, limit - done)
                if are_same(self.items, i + done, new.items, j + done, count):
                    done += stride
                else:
                    growing = False
                stride = stride * 2 if growing else stride // 2
        unlike = map(
            is_not, self.items[i + done : i + done + BLOCK], new.items[j + done : j + done + BLOCK], strict=False
        )
        return next(compress(range(done, limit), unlike), max(limit, 0))

    def _next_match(self, new: Lineup, i: int, j: int) -> tuple[int, int] | None:
        """Where the sequences, which differ at these positions, fall in step again.

        Takes a few old objects, from ever further on, and looks for them in an ever wider stretch of the new ones.
        """
        width = min(ANCHOR, len(self.items) // 2)
        last = len(self.items) - width
        if not width or i > last or j + width > len(new.items):
            return None
        skip = 1
        while True:
            old_at = min(i + skip, last)
            anchor = self.addresses(old_at, width)
            found = WORD * (old_at - i)  # most often objects were replaced, and nothing shifted
            if new.addresses(j + old_at - i, width) != anchor:
                found = new.addresses(j, 2 * skip + 2 * ANCHOR if old_at < last else len(new.items)).find(anchor)
            if found >= 0 and found % WORD == 0:
                return self._back_up(new, old_at, j + found // WORD, i, j)
            if old_at == last:
                return None
            skip *= 2

    def _back_up(self, new: Lineup, old_at: int, new_at: int, i: int, j: int) -> tuple[int, int]:
        """From a match back to its start, which is not before i and j."""
        while old_at > i and new_at > j and self.items[old_at - 1] is new.items[new_at - 1]:
            old_at, new_at = old_at - 1, new_at - 1
        return old_at, new_at
