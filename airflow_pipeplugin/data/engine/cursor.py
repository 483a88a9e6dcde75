"""The inlet that walks through chunks."""

from collections.abc import Iterator
from typing import Any

from airflow_pipeplugin.data.block import Block
from airflow_pipeplugin.data.engine.flow import Inlet
from airflow_pipeplugin.data.engine.work import Item, Position
from airflow_pipeplugin.data.sources.base import Chunks


class Cursor(Inlet):
    def __init__(self, chunks: Chunks, state: dict[str, Any] | None, pieces: range | None = None) -> None:
        self._chunks = chunks
        self._pieces = range(len(chunks)) if pieces is None else pieces
        self._piece: int = state["piece"] if state else self._pieces.start
        self._chunk: int = state["chunk"] if state else 0
        self._mark = state["mark"] if state else None
        if self._chunk:
            chunks.expect(self._chunk, self._mark)

    def reader(self) -> Chunks:
        return self._chunks

    def items(self) -> Iterator[Item]:
        start = self._chunk
        for piece in range(self._piece, self._pieces.stop):
            for number, chunk in enumerate(self._chunks.split(piece, start), start):
                yield Item((piece, number), chunk, self._chunks.mark(chunk), held=self._chunks.held_for(chunk))
            start = 0

    def commit(self, item: Item) -> None:
        assert item.position is not None
        (piece, number), self._mark = item.position, item.mark
        self._piece, self._chunk = (piece + 1, 0) if self._chunks.seekable else (piece, number + 1)

    def read_again(self, position: Position) -> Block:
        return self._chunks.read(next(self._chunks.split(*position)))

    def state(self) -> dict[str, Any]:
        return {"piece": self._piece, "chunk": self._chunk, "mark": self._mark}

    def fraction(self, within: float = 0) -> float | None:
        if self._chunk > 1 and len(self._pieces) == 1:
            return None
        done = self._piece - self._pieces.start + (within if self._chunks.seekable else 0)
        return min(done / max(len(self._pieces), 1), 1)
