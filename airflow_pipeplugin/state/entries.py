"""A journal's files: snapshots, and the deltas that follow them."""

import logging
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from airflow_pipeplugin.state.codec import decode
from airflow_pipeplugin.state.deltas.patches import apply
from airflow_pipeplugin.state.errors import DamagedError, FencedError, FormatError
from airflow_pipeplugin.state.frame import checksum_of
from airflow_pipeplugin.state.heads import Heads
from airflow_pipeplugin.state.storage import Bytes, Storage

log = logging.getLogger(__name__)

NAME = re.compile(r"(\d+)-(\d+)\.(snapshot|delta)")


class Entry(NamedTuple):
    generation: int
    number: int
    kind: str

    @property
    def name(self) -> str:
        return f"{self.generation:06}-{self.number:08}.{self.kind}"

    @classmethod
    def parse(cls, name: str) -> Entry | None:
        match = NAME.fullmatch(name)
        return cls(int(match[1]), int(match[2]), match[3]) if match else None


class Entries:
    def __init__(self, storage: Storage, *, allow_pickle: bool, unbuilt: bool = False) -> None:
        self._storage, self._allow_pickle, self._unbuilt = storage, allow_pickle, unbuilt
        self._found: dict[int, str] = {}  # the snapshot that was read since the last write, by its checksum

    def create(self, entry: Entry, pieces: list[Bytes]) -> None:
        """A request that was retried may lose to itself. To lose to other bytes, the folder must have been replaced."""
        found, self._found = self._found.get(checksum_of(pieces[0])), {}
        if found and self._storage.local_path:  # on a disk, the same bytes need only a new name
            self._storage.copy_to(found, self._storage, entry.name)
        elif not self._storage.create(entry.name, pieces) and self._storage.read(entry.name) != b"".join(pieces):
            raise FencedError(
                f"Another attempt has written {self._storage.url}/{entry.name}, so this one must stop. "
                "Its folder was probably deleted or replaced while it ran."
            )

    def newest_generation(self) -> int:
        return max((entry.generation for entry in self._all()), default=0)

    def delete_below(self, limit: Entry) -> None:
        """Delete earlier entries, and what killed attempts left half written."""
        files = {name: name for name in self._storage.list()} | self._storage.unfinished()
        self._storage.delete(*(file for file, name in files.items() if (Entry.parse(name) or limit) < limit))

    def restore(self, heads: Heads) -> Any:
        """The newest whole state since the last done, or None."""
        entries = self._list(heads)
        while True:
            state, problems = self._replay(entries)
            # What is missing may just have been compacted or tidied away. Only a second listing can confirm a loss.
            if (entries and not problems) or entries == (entries := self._list(heads)):
                for problem in problems:
                    log.warning("Journal %s: %s", self._storage.url, problem)
                return state

    def _all(self) -> list[Entry]:
        return sorted(filter(None, map(Entry.parse, self._storage.list())))

    def _list(self, heads: Heads) -> list[Entry]:
        entries = self._all()
        since = heads.last().since  # read second: a done that began deleting these entries is then sure to be seen
        return [entry for entry in entries if entry.generation > since]

    def _replay(self, entries: list[Entry]) -> tuple[Any, list[str]]:
        """The state that the newest whole snapshot and its deltas give, and what was wrong on the way."""
        problems: list[str] = []
        for snapshot in reversed([entry for entry in entries if entry.kind == "snapshot"]):
            state, last = None, None
            try:
                for step in self._follow(snapshot, entries):
                    state, last = step
            except DamagedError as error:
                problems.append(str(error))
            if last:
                if last != entries[-1] and not problems:
                    problems.append(f"An entry before {entries[-1].name} is missing, so the journal is damaged.")
                return state, [f"{problem} Falling back to the last whole state, {last.name}." for problem in problems]
        if entries:
            cause = problems[0] if problems else "Its snapshot is missing."
            return None, [f"{cause} No whole state is left, so starting over."]
        return None, []

    def _follow(self, snapshot: Entry, entries: list[Entry]) -> Iterator[tuple[Any, Entry]]:
        """The state after a snapshot, and after each of its deltas in turn."""
        data = self._read(snapshot.name)
        state = self._decode(snapshot, data)
        checksum = checksum_of(data)
        self._found = {checksum: snapshot.name}
        yield state, snapshot
        later = [entry for entry in entries if entry > snapshot and entry.generation == snapshot.generation]
        deltas = [entry for entry in later if entry.kind == "delta"]
        for entry, data in zip(deltas, self._storage.each(self._read, [entry.name for entry in deltas]), strict=True):
            follows, patch = self._decode(entry, data)
            if follows != checksum:
                raise DamagedError(f"The entry that {entry.name} follows is missing, so the journal is damaged.")
            state, checksum = apply(state, patch), checksum_of(data)
            yield state, entry

    def _read(self, name: str) -> Bytes:
        try:
            return self._storage.view(name)
        except FileNotFoundError:
            return b""  # as good as damaged

    def _decode(self, entry: Entry, data: Bytes) -> Any:
        try:
            return decode(data, allow_pickle=self._allow_pickle, unbuilt=self._unbuilt)
        except DamagedError:
            raise DamagedError(f"{entry.name} is torn or damaged.") from None
        except FormatError as error:
            raise FormatError(f"Cannot read {self._storage.url}/{entry.name}. {error}") from None
