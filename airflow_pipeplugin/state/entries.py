"""A journal's files: snapshots, and the deltas that follow them."""

import logging
import re
from typing import Any, NamedTuple

from airflow_pipeplugin.state.codec import decode
from airflow_pipeplugin.state.deltas.patches import apply
from airflow_pipeplugin.state.errors import DamagedError, FormatError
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
    def parse(cls, name: str) -> "Entry | None":
        match = NAME.fullmatch(name)
        return cls(int(match[1]), int(match[2]), match[3]) if match else None


class Entries:
    def __init__(self, storage: Storage, *, allow_pickle: bool) -> None:
        self._storage, self._allow_pickle = storage, allow_pickle

    def create(self, entry: Entry, pieces: list[Bytes]) -> None:
        # Only one attempt ever holds a generation, so a name that is taken was taken by a retry of this request.
        self._storage.create(entry.name, pieces)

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

    def _list(self, heads: Heads) -> list[Entry]:
        entries = sorted(filter(None, map(Entry.parse, self._storage.list())))
        since = heads.last().since  # read second: a done that began deleting these entries is then sure to be seen
        return [entry for entry in entries if entry.generation > since]

    def _replay(self, entries: list[Entry]) -> tuple[Any, list[str]]:
        problems: list[str] = []
        for snapshot in reversed([entry for entry in entries if entry.kind == "snapshot"]):
            try:
                state = self._decode(snapshot, self._read(snapshot.name))
            except DamagedError as error:
                problems.append(str(error))
                continue
            state, last = self._follow(state, snapshot, entries, problems)
            return state, [f"{problem} Falling back to the last whole state, {last.name}." for problem in problems]
        if entries:
            problems = [f"{(problems or ['Its snapshot is missing.'])[0]} No whole state is left, so starting over."]
        return None, problems

    def _follow(self, state: Any, last: Entry, entries: list[Entry], problems: list[str]) -> tuple[Any, Entry]:
        """Apply the consecutive deltas after a snapshot. Gives the state and the last entry that counted."""
        later = [entry for entry in entries if entry > last]
        deltas = [entry for entry in later if entry.generation == last.generation and entry.kind == "delta"]
        contents = self._storage.each(self._read, [entry.name for entry in deltas])
        try:
            for entry, data in zip(deltas, contents, strict=True):
                if entry.number != last.number + 1:
                    break
                state, last = apply(state, self._decode(entry, data)), entry
        except DamagedError as error:
            problems.append(str(error))
        if later and last != later[-1] and not problems:
            problems.append(f"An entry before {later[-1].name} is missing, so the journal is damaged.")
        return state, last

    def _read(self, name: str) -> bytes:
        try:
            return self._storage.read(name)
        except FileNotFoundError:
            return b""  # as good as damaged

    def _decode(self, entry: Entry, data: bytes) -> Any:
        try:
            return decode(data, allow_pickle=self._allow_pickle)
        except DamagedError:
            raise DamagedError(f"{entry.name} is torn or damaged.") from None
        except FormatError as error:
            raise FormatError(f"Cannot read {self._storage.url}/{entry.name}. {error}") from None
