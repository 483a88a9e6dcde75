"""The hashes that dedup has seen: an index for deciding, and a log for resuming."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from airflow_pipeplugin.data.spill import SpillFile, read_spill, write_spill
from airflow_pipeplugin.data.stream import Setting

Words = NDArray[np.uint64]

PAGE_BYTES = 2 << 20
STRETCH = 1 << 16
GROWTH = 8  # each sorted run is kept this many times longer than the next


@dataclass
class _Run:
    """Hashes in order of their high halves."""

    high: Words
    low: Words

    def holds(self, high: Words, low: Words) -> NDArray[np.bool_]:
        found = np.zeros(len(high), bool)
        asking, at = np.arange(len(high)), self.high.searchsorted(high)
        while len(asking):  # goes on only for hashes that share a high half with another
            near = (at < len(self.high)) & (self.high.take(at, mode="clip") == high[asking])
            asking, at = asking[near], at[near]
            found[asking] = equal = self.low[at] == low[asking]
            asking, at = asking[~equal], at[~equal] + 1
        return found

    def absorb(self, other: _Run) -> None:
        """In place, a stretch at a time from the end, so that no run is ever held twice."""
        places, length = self.high.searchsorted(other.high), len(self.high)
        for own, more in ((self.high, other.high), (self.low, other.low)):
            own.resize(length + len(more), refcheck=False)
            last = len(more)
            for start in reversed(range(0, length, STRETCH)):
                stop, first = min(start + STRETCH, length), int(places.searchsorted(start))
                merged = np.insert(own[start:stop], places[first:last] - start, more[first:last])
                own[start + first : stop + last], last = merged, first


class HashSet:
    """A set of 16-byte hashes that takes 16 bytes for each."""

    def __init__(self) -> None:
        self._runs: list[_Run] = []

    def add(self, hashes: bytes) -> NDArray[np.bool_]:
        """Add hashes, given end to end, and say of each whether it is new."""
        high, low = np.frombuffer(hashes, np.uint64).reshape(-1, 2).T
        order = np.lexsort((low, high))  # stable, so the first of equal hashes stays first
        high, low = high[order], low[order]
        new = np.ones(len(order), bool)
        new[1:] = (high[1:] != high[:-1]) | (low[1:] != low[:-1])
        for run in self._runs:
            new &= ~run.holds(high, low)
        if new.any():
            self._push(_Run(high[new], low[new]))
        mask = np.empty_like(new)
        mask[order] = new
        return mask

    def _push(self, run: _Run) -> None:
        runs = self._runs
        runs.append(run)
        while len(runs) > 1 and len(runs[-2].high) < GROWTH * len(runs[-1].high):
            runs[-2].absorb(runs[-1])
            del runs[-1]


class HashLog:
    """Hashes in the order they came. Full pages move to staged files, so the journal holds only the latest."""

    def __init__(self, state: dict[str, Any] | None, setting: Setting) -> None:
        self._setting = setting
        self._files: list[SpillFile] = list(state["files"]) if state else []
        self._recent: list[bytes] = list(state["recent"]) if state else []
        self._size = sum(map(len, self._recent))

    def decide(self, summary: bytes) -> tuple[bytes, bytes]:
        """By itself the log keeps every record. That is how a shard collects its hashes."""
        return b"\1" * (len(summary) // 16), summary

    def commit(self, change: bytes) -> None:
        if change:
            self._recent.append(change)
            self._size += len(change)
        if self._size >= PAGE_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._recent and self._setting.parts is not None:
            self._files.append(write_spill(b"".join(self._recent), self._setting))
            self._recent, self._size = [], 0

    def state(self) -> dict[str, Any]:
        return {"files": self._files, "recent": self._recent}

    def pages(self) -> Iterator[bytes]:
        for staged in self._files:
            yield read_spill(staged, self._setting)
        step = max(1, len(self._recent) * PAGE_BYTES // max(self._size, 1))
        for start in range(0, len(self._recent), step):
            yield b"".join(self._recent[start : start + step])


class Seen(HashLog):
    """Dedup's decider. `elsewhere` gives the hashes that other runs took."""

    def __init__(self, state: dict[str, Any] | None, setting: Setting) -> None:
        super().__init__(state, setting)
        self.elsewhere: Iterable[bytes] = ()
        self._index: HashSet | None = None

    def decide(self, summary: bytes) -> tuple[bytes, bytes]:
        if self._index is None:
            self._index = HashSet()
            for page in chain(self.elsewhere, self.pages()):
                self._index.add(page)
        new = self._index.add(summary)
        return new.tobytes(), np.frombuffer(summary, "V16")[new].tobytes()
