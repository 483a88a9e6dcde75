"""Chunks regrouped: several are read as a window, perhaps shuffled, and handed out in slices."""

from __future__ import annotations

import random
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from airflow_pipeplugin.data.block import Block
from airflow_pipeplugin.data.sources.base import Chunks
from airflow_pipeplugin.data.sources.joining import join
from airflow_pipeplugin.data.stages.columns import pick
from airflow_pipeplugin.workers.seeds import derive


class Windows(Chunks):
    """Each piece is one slice. A worker keeps the window that it read last, as its next slices lie there too.

    With a seed, the chunks are permuted, and so are the records of each window. No state is needed beyond a position.
    """

    def __init__(self, chunks: Chunks, *, width: int, slices: int, seed: int | None = None) -> None:
        self._chunks, self._slices, self._seed = chunks, slices, seed
        self._windows = -(-len(chunks) // width)
        self._order: Sequence[int] = range(len(chunks))
        if seed is not None:
            self._order = array("q", self._order)
            random.Random(seed).shuffle(self._order)
        self._kept: tuple[int, Block, Sequence[int]] | None = None

    def __len__(self) -> int:
        return self._windows * self._slices

    def read(self, chunk: int) -> Block:
        window, number = divmod(chunk, self._slices)
        if self._kept is None or self._kept[0] != window:
            self._kept = None  # never hold two windows
            self._kept = window, *self._load(window)
        _, block, order = self._kept
        span = share(len(block), number, self._slices)
        indexes = order[span.start : span.stop]
        if self._seed is None:
            stop = span.stop + (number == self._slices - 1)
            bad = [bad for bad in block.bad if span.start <= bisect_left(block.origins, bad.origin) < stop]
        else:
            bad = [] if number else [replace(bad, origin=-1) for bad in block.bad]
        return Block(pick(block.data, indexes), [block.origins[index] for index in indexes], block.locate, bad)

    def describe(self, chunk: int) -> str:
        first, *others = self._members(chunk // self._slices)
        name = self._chunks.describe(next(self._chunks.split(first)))
        return f"{name} and {len(others)} more chunks" if others else name

    def _members(self, window: int) -> list[int]:
        return sorted(self._order[index] for index in share(len(self._order), window, self._windows))

    def _load(self, window: int) -> tuple[Block, Sequence[int]]:
        block = join([self._chunks.read(next(self._chunks.split(piece))) for piece in self._members(window)])
        if self._seed is None:
            return block, range(len(block))
        import numpy as np

        if not isinstance(block.data, list):
            block.data = block.data.combine_chunks()  # or each `take` would do it again
        return block, np.random.default_rng(derive(self._seed, window)).permutation(len(block)).data


def share(total: int, number: int, count: int) -> range:
    """One of `count` nearly equal parts of `range(total)`."""
    return range(total * number // count, total * (number + 1) // count)
