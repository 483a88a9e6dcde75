"""Durable state, committed as deltas, that only the newest attempt can add to."""

import os
import time
from collections.abc import Callable
from threading import Thread
from typing import Any, Self

from airflow_pipeplugin.state.deltas.tracker import Tracker
from airflow_pipeplugin.state.entries import Entries, Entry
from airflow_pipeplugin.state.errors import FencedError
from airflow_pipeplugin.state.heads import Heads
from airflow_pipeplugin.state.log import Record
from airflow_pipeplugin.state.storage import Bytes, Storage

Location = str | os.PathLike[str] | Storage

PATIENCE = 20  # the work between two commits lasts at least this many times as long as a commit
FEWEST_DELTAS, MOST_DELTAS = 16, 512  # between two snapshots, unless the deltas are large
ENTRY_COST = 4096  # what a file costs to keep and to read back, in bytes


class Journal:
    """Opening a journal takes it over: from then on, commits of every earlier holder raise `FencedError`.

    If it was finished in the same `round`, nothing is taken over and `result` holds what it was finished with.
    If it was finished in another, it starts afresh. `before_claim` may raise to refuse the take-over.
    """

    def __init__(
        self,
        url: Location,
        *,
        allow_pickle: bool = False,
        round: str | None = None,
        before_claim: Callable[[], None] | None = None,
    ) -> None:
        self.storage = Storage.at(url)
        self._allow_pickle, self._round = allow_pickle, round
        self._heads = Heads(self.storage / "head")
        self._entries = Entries(self.storage / "journal", allow_pickle=allow_pickle)
        self._writer: Thread | None = None
        self._failure: BaseException | None = None
        self._number = 0
        self._restored: list[Any] = []  # the state as it was found, until it is handed out or outdated
        self._committed_at, self._duration = time.monotonic(), 0.0
        self.generation, self._since, self.result = self._take_over(before_claim)
        self._closed = self.result is not None
        if self._closed:
            self._tidy()
            return
        # A snapshot of our own settles the state: whatever an older attempt still writes ranks below it.
        state = self._entries.restore(self._since)
        self._tracker = Tracker(None, allow_pickle=allow_pickle)
        self._chain: _Chain | None = None
        self._write(*self._prepare(state))
        self._restored, self._committed_at = [state], time.monotonic()

    def _take_over(self, before_claim: Callable[[], None] | None) -> tuple[int, int, Record | None]:
        while True:
            head = self._heads.last()
            if head.result is not None and head.round == self._round:
                return head.number - 1, head.since, head.result
            if head.number == 0 and not self.storage.local_path:
                self.storage.probe()
            if before_claim:
                before_claim()
            if self._heads.claim(head):
                return head.number + 1, head.since, None

    @staticmethod
    def read(url: Location, *, allow_pickle: bool = False) -> Any:
        """The last state, or None, without taking over."""
        storage = Storage.at(url)
        return Entries(storage / "journal", allow_pickle=allow_pickle).restore(Heads(storage / "head").last().since)

    @staticmethod
    def read_result(url: Location) -> Record | None:
        """What the journal was finished with, unless it is unfinished or has been taken over since."""
        return Heads(Storage.at(url) / "head").last().result

    def restore(self) -> Any:
        """The last state, or None. It is the caller's own copy."""
        if self._restored:
            return self._restored.pop()
        self.flush()
        return self._entries.restore(self._since)

    def commit(self, state: Any) -> None:
        """Returns once the state is durable, or raises `FencedError`."""
        self._begin()
        self._write(*self._prepare(state))
        self._duration = time.monotonic() - self._committed_at

    def commit_later(self, state: Any) -> None:
        """Take the state as it is now, and write it beside the work. A failure is raised by the next call."""
        self._begin()
        entry, pieces = self._prepare(state)
        self._writer = Thread(target=self._write_beside, args=(entry, list(map(bytes, pieces))), name="journal")
        self._writer.start()

    def due(self, every: float) -> bool:
        """Whether it is time to commit. Slow commits come more rarely than `every` seconds, unless that is 0."""
        if every <= 0 or self._failure:
            return True
        waited = time.monotonic() - self._committed_at
        return (
            waited >= every and not (self._writer and self._writer.is_alive()) and waited >= PATIENCE * self._duration
        )

    def flush(self) -> None:
        """Wait until the last commit is durable, and raise if it failed."""
        if self._writer:
            self._writer.join()
        failure, self._writer, self._failure = self._failure, None, None
        if failure:
            raise failure

    def check(self) -> None:
        """Raise `FencedError` if a newer attempt has taken over."""
        if self._heads.is_superseded(self.generation):
            raise self._fenced()

    def finish(self, result: Record) -> None:
        """Record a JSON result in place of the state, or raise `FencedError`."""
        self._begin()
        if not self._heads.finish(self.generation, self._round, result):
            raise self._fenced()
        self.result, self._since, self._closed = result, self.generation + 1, True
        self._tidy()

    def close(self) -> None:
        self._closed = True
        self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _begin(self) -> None:
        if self._closed:
            raise ValueError(f"The journal {self.storage.url} is closed or finished. Open it again to commit.")
        self.flush()
        self._restored, self._committed_at = [], time.monotonic()

    def _prepare(self, state: Any) -> tuple[Entry | None, list[Bytes]]:
        """The next entry, or None if nothing changed."""
        # Until the entry is written, the tracker is ahead of the store. If the write fails, a snapshot comes next.
        chain, self._chain = self._chain, None
        if chain is None or chain.is_long(self._tracker):
            kind, pieces = "snapshot", self._tracker.snapshot(state)
            chain = _Chain(sum(map(len, pieces)), self._tracker.rough_size())
        else:
            kind, pieces = "delta", self._tracker.delta(state)
            chain.add(sum(map(len, pieces)))
        self._pending_chain = chain
        if not pieces:
            return None, []
        self._number += 1
        return Entry(self.generation, self._number, kind), pieces

    def _write(self, entry: Entry | None, pieces: list[Bytes]) -> None:
        """Write first and check second. A take-over that the check misses is then sure to see the entry."""
        try:
            if entry:
                self._entries.create(entry, pieces)
        except FileNotFoundError:
            self.check()  # a newer attempt deletes our half-written files
            raise
        self.check()
        self._chain = self._pending_chain
        if entry and entry.kind == "snapshot":
            self._entries.delete_below(entry)

    def _write_beside(self, entry: Entry | None, pieces: list[Bytes]) -> None:
        try:
            self._write(entry, pieces)
        except BaseException as error:
            self._failure = error
        self._duration = time.monotonic() - self._committed_at

    def _tidy(self) -> None:
        """Only up to our own generation: a newer attempt may already have started afresh."""
        self._entries.delete_below(Entry(self.generation + 1, 0, ""))

    def _fenced(self) -> FencedError:
        return FencedError(
            f"A newer attempt has taken over {self.storage.url} from this one (generation {self.generation}), "
            "so this one must stop. The newer attempt carries on from the last commit."
        )


class _Chain:
    """A snapshot and the deltas since. It ends once reading those would cost more than reading a new snapshot."""

    def __init__(self, snapshot_bytes: int, rough_size: int) -> None:
        self._allowance = max(snapshot_bytes, FEWEST_DELTAS * ENTRY_COST)
        self._rough_size, self._count = rough_size, 0

    def add(self, delta_bytes: int) -> None:
        if delta_bytes:
            self._allowance -= max(delta_bytes, ENTRY_COST)
            self._count += 1

    def is_long(self, tracker: Tracker) -> bool:
        has_shrunk = self._count % FEWEST_DELTAS == 1 and 4 * tracker.rough_size() + ENTRY_COST < self._rough_size
        return self._allowance <= 0 or self._count >= MOST_DELTAS or has_shrunk
