"""Records that pass through the parent unopened. It knows how many they are, which is all that a mix needs."""

import pickle
from collections import deque
from collections.abc import Sequence
from typing import Any

import msgspec

from airflow_pipeplugin.data.block import Block, Pins, Record, Rejected
from airflow_pipeplugin.data.engine.parcel import pin
from airflow_pipeplugin.data.libraries import is_instance
from airflow_pipeplugin.workers.packing import dumps

MOST_BYTES = 32 << 10
UNMEASURABLE = 1 << 20  # bytes
MEMBERS_MEASURED = 16  # of a list

Content = tuple[list[Record], list[str], Sequence[int]]  # records, and the files and places of their pins


class Sealed:
    """Pickled when it is first sent or copied, and not again."""

    def __init__(self, content: Content | bytes) -> None:
        self._content = content

    def __reduce__(self) -> tuple[Any, ...]:
        # A lone record may be large, and then its arrays had better travel in shared memory.
        if isinstance(self._content, tuple) and len(self._content[0]) > 1:
            self._content = dumps(self._content)
        return Sealed, (self._content,)

    def open(self) -> Block:
        records, files, places = self._content if isinstance(self._content, tuple) else pickle.loads(self._content)
        return Block(records, range(len(records)), Pins(files, places))


class Bale(msgspec.Struct):
    """The records of a chunk from `start` to `stop`, and the rejections that lie just before them."""

    start: int
    stop: int
    sealed: Sealed
    bad: list[Rejected]
    rough_bytes: int


def to_bales(most_records: int, block: Block) -> deque[Bale]:
    records, bad = block.records(), deque(block.bad)
    each = 1 + _rough_bytes(records) // max(len(records), 1)
    length = max(1, min(MOST_BYTES // each, most_records))
    bales, start = deque[Bale](), 0
    while start < len(records) or bad:
        before = []
        while bad and bad[0].origin <= start:
            before.append(bad.popleft())
        stop = min(start + length, bad[0].origin if bad else len(records))
        pins = pin(block.origins[start:stop], block.locate)
        sealed = Sealed((records[start:stop], pins.files, pins.places))
        bales.append(Bale(start, stop, sealed, before, each * (stop - start)))
        start = stop
    return bales


def _rough_bytes(value: Any, depth: int = 5) -> int:
    """The same in every process, as the borders of chunks must be."""
    if value is None or isinstance(value, (int, float)):
        return 8
    if isinstance(value, (str, bytes)):
        return len(value)
    if is_instance(value, "numpy", "ndarray") and not value.dtype.hasobject:
        return int(value.nbytes)
    if isinstance(value, dict) and depth:
        return sum(8 + _rough_bytes(member, depth - 1) for member in value.values())
    if isinstance(value, (list, tuple)) and depth:
        sample = value[:: len(value) // MEMBERS_MEASURED + 1]
        return len(value) * sum(_rough_bytes(member, depth - 1) for member in sample) // max(len(sample), 1)
    return UNMEASURABLE
