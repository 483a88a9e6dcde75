"""Durable state, committed as deltas, that only the newest attempt can add to."""

import logging
import os
import time
from collections.abc import Callable
from threading import Thread
from typing import Any, Self

from airflow_pipeplugin.state.compaction import Chain
from airflow_pipeplugin.state.entries import Entries, Entry
from airflow_pipeplugin.state.errors import FencedError
from airflow_pipeplugin.state.heads import Head, Heads
from airflow_pipeplugin.state.log import Record
from airflow_pipeplugin.state.storage import Bytes, Storage

log = logging.getLogger(__name__)

Location = str | os.PathLike[str] | Storage

PATIENCE = 20  # the work between two commits lasts at least this many times as long as a commit


class Journal:
    """Opening a journal takes it over: from then on, commits of every earlier holder raise `FencedError`.

    If it was finished in the same `round`, nothing is taken over and `result` holds what it was finished with.
    If it was finished in another, it starts afresh and `voided` holds that.
    `before_claim` may raise to refuse the take-over. With `unbuilt`, the state is restored as `codec.decode` says.
    """

    def __init__(
        self,
        url: Location,
        *,
        allow_pickle: bool = False,
        round: str | None = None,
        before_claim: Callable[[], None] | None = None,
        unbuilt: bool = False,
    ) -> None:
        self.storage = Storage.at(url)
        self._round = round
        self._heads = Heads(self.storage / "head")
        self._entries = Entries(self.storage / "journal", allow_pickle=allow_pickle, unbuilt=unbuilt)
        self._chain = Chain(allow_pickle=allow_pickle)
        self._files: dict[Storage, list[str]] = {}  # to be made durable before the next entry
        self._writer: Thread | None = None
        self._failure: BaseException | None = None
        self._begun = self._written = 0  # the last entry that was begun, and the last that is known to count
        self._restored: list[Any] = []  # the state as it was found, until it is handed out or outdated
        self._committed_at, self._duration = time.monotonic(), 0.0
        head = self._take_over(before_claim)
        self.result = head.result if head.round == round else None
        self.voided = head.result if head.round != round else None
        self.generation = head.number + 1 if self.result is None else head.number - 1
        self._closed = self.result is not None
        if self._closed:
            self._tidy()
            return
        state = self._entries.restore(self._heads) if head.number > head.since else None
        self.commit(state)  # a snapshot of our own settles the state: whatever an older attempt writes ranks below it
        self._restored, self._committed_at, self._duration = [state], time.monotonic(), 0.0

    def _take_over(self, before_claim: Callable[[], None] | None) -> Head:
        """The head that our claim follows, or the done of our own round."""
        newest = self._entries.newest_generation()  # listed first, so that only a loss can put it past the heads
        while True:
            head = self._heads.last()
            if head.number < newest:
                log.warning("Journal %s is damaged: head %d is missing. Carrying on.", self.storage.url, newest)
                head = Head(newest, head.since)
            if head.result is not None and head.round == self._round:
                return head
            if head.number == 0 and not self.storage.local_path:
                self.storage.probe()
            if before_claim:
                before_claim()
            if self._heads.claim(head):
                if newest <= head.since < head.number:
                    log.info("Journal %s holds no state of the earlier attempt, so starting over.", self.storage.url)
                return head

    @staticmethod
    def read(url: Location, *, allow_pickle: bool = False) -> Any:
        """The last state, or None, without taking over."""
        storage = Storage.at(url)
        return Entries(storage / "journal", allow_pickle=allow_pickle).restore(Heads(storage / "head"))

    @staticmethod
    def read_result(url: Location) -> Record | None:
        """What the journal was finished with, unless it is unfinished or has been taken over since."""
        return Heads(Storage.at(url) / "head").last().result

    def restore(self) -> Any:
        """The last state, or None. It is the caller's own copy."""
        if self._restored:
            return self._restored.pop()
        self.flush()
        return self._entries.restore(self._heads)

    def commit(self, state: Any) -> None:
        """Returns once the state is durable, or raises `FencedError`."""
        self._begin()
        self._write(*self._prepare(state))
        self._duration = time.monotonic() - self._committed_at

    def commit_later(self, state: Any) -> None:
        """Take the state as it is now, and write it beside the work. A failure is raised by the next call."""
        self._begin()
        entry, pieces = self._prepare(state)
        for index, piece in enumerate(pieces):  # in place, so that each copy from a GPU is freed in its turn
            pieces[index] = bytes(piece)
        writer = Thread(target=self._write_beside, args=(entry, pieces), name="journal")
        writer.start()
        self._writer = writer

    def depend_on(self, folder: Storage, name: str) -> None:
        """Make a file durable before the next commit. One that is deleted before then need never reach the disk."""
        self._files.setdefault(folder, []).append(name)

    def settle_files(self) -> None:
        """Make those files durable now. The work may add more meanwhile."""
        for folder, names in list(self._files.items()):
            if count := len(names):
                folder.make_durable(*names[:count])
                del names[:count]

    def due(self, every: float) -> bool:
        """Whether it is time to commit. Slow commits come more rarely than `every` seconds, unless that is 0."""
        if every <= 0 or self._failure:
            return True
        if time.monotonic() - self._committed_at < max(every, PATIENCE * self._duration):
            return False
        return not (self._writer and self._writer.is_alive())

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
        self.result, self._closed = result, True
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
        # A commit that failed or was interrupted leaves the chain ahead of the store. Only a snapshot mends that.
        in_step = self._begun == self._written
        self._begun += 1
        kind, pieces = self._chain.extend(state) if in_step else self._chain.restart(state)
        if not pieces:
            self._begun -= 1
            return None, []
        return Entry(self.generation, self._begun, kind), pieces

    def _write(self, entry: Entry | None, pieces: list[Bytes]) -> None:
        """Write first and check second. A take-over that the check misses is then sure to see the entry."""
        if entry is None:
            self.check()
            return
        self.settle_files()
        try:
            self._entries.create(entry, pieces)
        except FileNotFoundError:
            self.check()  # a newer attempt deletes our half-written files
            raise
        self.check()
        self._written = entry.number
        if entry.kind == "snapshot":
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
