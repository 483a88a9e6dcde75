"""Chunks regrouped: several are read as a window, perhaps shuffled, and handed out in slices."""

import random
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from airflow_pipeplugin.data.block import Block
from airflow_pipeplugin.data.columns import pick
from airflow_pipeplugin.data.engine.parcel import Gathered
from airflow_pipeplugin.data.joining import join
from airflow_pipeplugin.data.sources.base import Chunks
from airflow_pipeplugin.data.stages.rows import ByIndex
from airflow_pipeplugin.workers.seeds import derive, lasting_generator


class Window:
    """The records of some blocks, in order or, with a seed, permuted."""

    def __init__(self, blocks: Sequence[Block], seed: int | None) -> None:
        block = self._block = join([block for block in blocks if len(block) or block.bad] or blocks)
        self._order: Sequence[int] = range(len(block))
        self._places = Gathered(blocks)
        # In a shuffled window, bad records come ahead of all others.
        self._bad = [
            replace(bad, origin=bisect_left(block.origins, bad.origin) if seed is None else 0) for bad in block.bad
        ]
        if seed is not None:
            self._order = lasting_generator(seed).permutation(len(block)).data
            if not isinstance(block.data, list):
                block.data = block.data.combine_chunks()  # or each slice would do it again

    def slice(self, number: int, count: int, grain: int) -> Block:
        """One of `count` nearly equal slices, whose borders are multiples of `grain`."""
        block = self._block
        grains = share(-(-len(block) // grain), number, count)
        span = range(len(block))[grains.start * grain : grains.stop * grain]
        indexes = self._order[span.start : span.stop]
        stop = span.stop + (number == count - 1)
        bad = [replace(bad, origin=bad.origin - span.start) for bad in self._bad if span.start <= bad.origin < stop]
        return Block(pick(block.data, indexes), range(len(span)), ByIndex(indexes, self._places), bad)


class Windows(Chunks):
    """Each piece is one slice. A worker keeps the window that it read last, as its next slices lie there too.

    With a seed, the chunks are permuted, and so are the records of each window. No state is needed beyond a position.
    """

    def __init__(self, chunks: Chunks, *, width: int, slices: int, grain: int = 1, seed: int | None = None) -> None:
        self._chunks, self._width, self._slices, self._grain, self._seed = chunks, width, slices, grain, seed
        self._windows = -(-len(chunks) // width)
        self._order: Sequence[int] = range(len(chunks))
        if seed is not None:
            self._order = array("q", self._order)
            random.Random(seed).shuffle(self._order)
        self._kept: dict[int, Window] = {}

    def __len__(self) -> int:
        return self._windows * self._slices

    def read(self, chunk: int) -> Block:
        window, number = divmod(chunk, self._slices)
        if window not in self._kept:
            self._kept.clear()
            blocks = [self._chunks.read(next(self._chunks.split(piece))) for piece in self._members(window)]
            self._kept[window] = Window(blocks, None if self._seed is None else derive(self._seed, window))
        return self._kept[window].slice(number, self._slices, self._grain)

    def held_for(self, chunk: int) -> int | None:
        return chunk // self._slices if self._slices > 1 else None

    def describe(self, chunk: int) -> str:
        first, *others = self._members(chunk // self._slices)
        name = self._chunks.describe(next(self._chunks.split(first)))
        return f"{name} and {len(others)} more chunks" if others else name

    def _members(self, window: int) -> list[int]:
        if self._seed is None or self._slices == 1:
            return sorted(self._order[window * self._width : (window + 1) * self._width])
        # Of equal size, as a short last window would mix poorly.
        return sorted(self._order[index] for index in share(len(self._order), window, self._windows))


def share(total: int, number: int, count: int) -> range:
    """One of `count` nearly equal parts of `range(total)`."""
    return range(total * number // count, total * (number + 1) // count)
