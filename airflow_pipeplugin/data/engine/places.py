"""Places that are worked out only when they are shown.

A line's number in a large plain file is known only by counting from the start. So its records travel with a stand-in
for their place, which is cheap to make and to store, and `Places.find` turns that into the real one.
"""

import sys
from collections.abc import Callable

from airflow_pipeplugin.data.block import Block, Locate, Pins, Place
from airflow_pipeplugin.data.sources.base import Chunks

Find = Callable[[Place], Place]

LOCATORS_KEPT = 4096  # of the chunks read last; any other is read again


class Places:
    """The sources of one task that give stand-ins."""

    def __init__(self) -> None:
        self._sources: dict[str, _StandingIn] = {}

    def deferred(self, chunks: Chunks, label: str) -> Chunks:
        if not chunks.slow_places:
            return chunks
        name = f"\0{label}"  # as no file is called
        self._sources[name] = _StandingIn(chunks, name)
        return self._sources[name]

    def find(self, place: Place) -> Place:
        source = self._sources.get(place.file)
        return place if source is None else source.find(place.line)


class _StandingIn(Chunks):
    def __init__(self, chunks: Chunks, name: str) -> None:
        self._chunks, self._name = chunks, name
        self._locators: dict[int, Locate] = {}

    def __len__(self) -> int:
        return len(self._chunks)

    def weight(self, piece: int) -> int:
        return self._chunks.weight(piece)

    def read(self, chunk: int) -> Block:
        block = self._read(chunk)
        block.locate = Pins([self._name], range(chunk, sys.maxsize, len(self)))
        return block

    def describe(self, chunk: int) -> str:
        return self._chunks.describe(next(self._chunks.split(chunk)))

    def find(self, number: int) -> Place:
        origin, piece = divmod(number, len(self))
        if piece not in self._locators:
            self._read(piece)
        return self._locators[piece](origin)

    def _read(self, piece: int) -> Block:
        if len(self._locators) == LOCATORS_KEPT:
            self._locators.clear()
        block = self._chunks.read(next(self._chunks.split(piece)))
        self._locators[piece] = block.locate
        return block
