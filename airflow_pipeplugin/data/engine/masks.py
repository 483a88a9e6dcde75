"""Dedup across shards: shards stage records and hashes, one task makes masks, and shards read on through them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, compress

from airflow_pipeplugin.data.block import Block
from airflow_pipeplugin.data.columns import pick
from airflow_pipeplugin.data.engine.assembly import State
from airflow_pipeplugin.data.engine.barrier import Spill, Spilled
from airflow_pipeplugin.data.engine.flow import Inlet
from airflow_pipeplugin.data.engine.work import Item, Position
from airflow_pipeplugin.data.spill import SpillFile, read_spill, write_spill
from airflow_pipeplugin.data.stages.seen import HashLog, Seen
from airflow_pipeplugin.data.stream import Progress, Setting


class Deciding:
    """Goes through the shards' hashes in order, a shard at each tick, and stages a mask for each."""

    def __init__(self, seen: Seen, hashed: Sequence[State], setting: Setting, state: State | None) -> None:
        self._seen, self._hashed, self._setting = seen, hashed, setting
        self._masks: list[SpillFile] = list(state["masks"]) if state else []
        self._read: int = state["read"] if state else 0

    def __next__(self) -> None:
        if not self.has_next():
            raise StopIteration
        shard = self._hashed[len(self._masks)]
        mask = bytearray()
        for page in HashLog(shard["hashes"], self._setting).pages():
            answer, change = self._seen.decide(page)
            self._seen.commit(change)
            mask += answer
        self._masks.append(write_spill({"parts": shard["parts"], "mask": bytes(mask)}, self._setting))
        self._read += shard["read"]

    def has_next(self) -> bool:
        return len(self._masks) < len(self._hashed)

    def state(self) -> State:
        return {"masks": self._masks, "seen": self._seen.state(), "read": self._read}

    def progress(self) -> Progress:
        return Progress(self._read, 0, len(self._masks) / len(self._hashed))

    def result(self) -> State:
        self._seen.flush()
        return self.state()

    def close(self) -> None:
        pass


class Masked(Inlet):
    """One shard's staged records that dedup keeps. They retain their positions, and so their seeds."""

    bad_is_skipped = True

    def __init__(self, mask: SpillFile, setting: Setting, state: State | None) -> None:
        content = read_spill(mask, setting)
        self._positions: list[Position] = [position for position, _ in content["parts"]]
        self._reader = _Masking([staged for _, staged in content["parts"]], content["mask"], setting)
        self._next: int = state["next"] if state else 0

    def reader(self) -> _Masking:
        return self._reader

    def items(self) -> Iterator[Item]:
        return (Item(self._positions[at], at, mark=at) for at in range(self._next, len(self._positions)))

    def commit(self, item: Item) -> None:
        self._next = item.mark + 1

    def read_again(self, position: Position) -> Block:
        return self._reader.read(self._positions.index(position))

    def state(self) -> State:
        return {"next": self._next}

    def fraction(self, within: float = 0) -> float:
        return self._next / max(len(self._positions), 1)


class _Masking(Spilled):
    def __init__(self, files: Sequence[Spill], mask: bytes, setting: Setting) -> None:
        super().__init__(files, setting)
        self._mask, self._starts = mask, list(accumulate((records for _, records in files), initial=0))

    def read(self, chunk: int) -> Block:
        block = super().read(chunk)
        kept = list(compress(range(len(block)), self._mask[self._starts[chunk] : self._starts[chunk + 1]]))
        return replace(block, data=pick(block.data, kept), origins=kept)
