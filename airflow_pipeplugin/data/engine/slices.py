"""A slow function works through its chunk in slices, and the result of each is kept for a retry.

This is only a cache. A slice is used again only in the same pass and on the same records, and it puts the global
generators back as it left them, so neither the borders of slices nor the loss of one can change a result.
"""

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from itertools import chain
from math import inf
from time import monotonic
from typing import NamedTuple

from xxhash import xxh3_128_digest

from airflow_pipeplugin.data.block import Rejected
from airflow_pipeplugin.data.columns import Data, concat
from airflow_pipeplugin.data.stages.base import Function
from airflow_pipeplugin.data.stages.functions import Calling
from airflow_pipeplugin.data.stages.rows import Fault, Rows
from airflow_pipeplugin.state import codec
from airflow_pipeplugin.state.errors import DamagedError, UnstorableError
from airflow_pipeplugin.state.storage import Storage
from airflow_pipeplugin.workers.seeds import capture_globals, restore_globals

log = logging.getLogger(__name__)

SLOW_CHUNK_SECONDS = 5.0
SLICE_SECONDS = 1.0
GROWTH = 4  # a slice has at most this many times the records of the one before, in case those were unusually quick
CHUNKS_KEPT = 4  # by each worker; its earlier ones have been committed


class Slice(NamedTuple):
    """What a stage made of `length` records. Indexes count from the first of them."""

    length: int
    data: Data
    picks: Sequence[int]
    faults: list[Fault]


@dataclass(frozen=True)
class Shelf:
    """The slices of one pass. `earlier` has, for each stage of each chunk, where those of earlier attempts start."""

    folder: Storage
    token: str
    allow_pickle: bool
    earlier: Mapping[str, list[int]]

    @classmethod
    def of_earlier_attempts(cls, folder: Storage, token: str, allow_pickle: bool) -> Shelf:
        earlier: dict[str, list[int]] = {}
        for name in folder.list():
            if name.startswith(token):
                _, key, start, _ = name.split(".")
                earlier.setdefault(key, []).append(int(start))
        return cls(folder, token, allow_pickle, earlier)

    def name(self, key: str, start: int) -> str:
        return f"{self.token}.{key}.{start}.slice"

    def put(self, name: str, digest: bytes, done: Slice) -> None:
        rejected = [(at, astuple(outcome)) for at, outcome in done.faults if isinstance(outcome, Rejected)]
        fields = (digest, done.length, done.data, list(done.picks), rejected, capture_globals())
        self.folder.write(name, codec.encode(fields, name="records", allow_pickle=self.allow_pickle), durable=False)

    def get(self, name: str, records: Data) -> Slice | None:
        """The slice, if it was made from the first of these records."""
        with suppress(FileNotFoundError, DamagedError):
            fields = codec.decode(self.folder.read(name), allow_pickle=self.allow_pickle)
            digest, length, data, picks, rejected, generators = fields
            if digest == _digest(records[:length]):
                restore_globals(generators)
                return Slice(length, data, picks, [Fault(at, Rejected(*outcome)) for at, outcome in rejected])
        return None


class Slicer:
    """Runs one stage in one worker, which learns how slow its function is."""

    def __init__(self, stage: Calling, fn: Function, shelf: Shelf) -> None:
        self._stage, self._fn, self._shelf = stage, fn, shelf
        self._pace = inf  # seconds a record
        self._length = 0  # of the next slice
        self._storable = True
        self._names: deque[list[str]] = deque()  # for each of the latest chunks

    def apply(self, rows: Rows, key: str) -> Rows:
        """`key` names this stage of this chunk."""
        self._names.append([])
        if len(self._names) > CHUNKS_KEPT and (spent := self._names.popleft()):
            self._shelf.folder.delete(*spent)
        starts = self._shelf.earlier.get(key, [])
        parts: list[Data] = []
        picks: list[Sequence[int]] = []
        start = 0
        while start < len(rows):
            name, stop = self._shelf.name(key, start), min((at for at in starts if at > start), default=len(rows))
            done = self._shelf.get(name, rows.data[start:]) if start in starts else None
            done = done or self._work(rows, range(start, stop), name)
            parts.append(done.data)
            picks.append([start + pick for pick in done.picks] if start else done.picks)
            rows.faults += [Fault(start + at, outcome) for at, outcome in done.faults]
            start += done.length
            if any(isinstance(outcome, Exception) for _, outcome in done.faults):
                break
        return rows.derive(concat(parts), picks[0] if len(picks) == 1 else list(chain.from_iterable(picks)))

    def _work(self, rows: Rows, ahead: range, name: str) -> Slice:
        """Call the function on the first of the records ahead, and shelve the result if the chunk is slow."""
        grain = self._stage.grain(len(rows))
        part = rows.part(ahead[: max(1, self._length // grain) * grain])
        digest = None
        try:
            digest = _digest(part.data) if self._is_slow(rows) else None  # now, as the function may change them
        except UnstorableError:
            self._storable = False
        started = monotonic()
        done = Slice(len(part), *self._stage.call(part, self._fn), part.faults)
        self._pace = (monotonic() - started) / len(part)
        self._length = min(GROWTH * max(self._length, len(part)), int(SLICE_SECONDS / max(self._pace, 1e-9)))
        if digest and self._is_slow(rows) and part.error is None:
            try:
                self._shelf.put(name, digest, done)
                self._names[-1].append(name)
            except UnstorableError as error:
                self._storable = False
                log.warning("%s is slow, and a retry must redo its whole chunk: %s", rows.stage, error)
        return done

    def _is_slow(self, rows: Rows) -> bool:
        return self._storable and self._pace * len(rows) > SLOW_CHUNK_SECONDS


def _digest(records: Data) -> bytes:
    return xxh3_128_digest(codec.encode(records, allow_pickle=True))  # it is never unpickled
