"""What a task took in its other runs: a numbered log, whose latest entry for each run counts."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import xxhash

from airflow_pipeplugin.data.sources.base import Source
from airflow_pipeplugin.data.stream import InputChangedError, Setting
from airflow_pipeplugin.state import codec
from airflow_pipeplugin.state.log import Log
from airflow_pipeplugin.state.storage import Storage

log = logging.getLogger(__name__)

Taken = dict[str, list[str]]  # for each source or dedup, the files that hold its 16-byte hashes


class Memory:
    """The log up to entry `known`, which is fixed when the task first starts and then saved with its progress."""

    def __init__(self, folder: Storage, setting: Setting, known: int | None) -> None:
        self._log, self._pages, self._setting = Log(folder), folder / "taken", setting
        self.known = max(self._log.numbers(), default=0) if known is None else known
        entries = map(self._log.read, range(1, self.known + 1))
        self._others: dict[str, Taken] = {entry["run"]: entry["taken"] for entry in entries}
        self._own = self._others.pop(setting.run_key, None)

    def elsewhere(self, label: str) -> Iterator[bytes]:
        """Pages of the hashes that other runs took."""
        return self._load(self._others.values(), label)

    def freeze(self, source: Source, label: str, setting: Setting) -> Any:
        """A rerun gets the input that it had before. A first run gets what no other has taken."""
        if self._own is not None:
            own = _members(self._load([self._own], label))
            listing = source.freeze_again(setting, own)
            if len(set(source.identities(listing))) >= len(own):
                return listing
            log.warning("Inputs that this run took before have changed or gone, so it looks again")
        return source.freeze(setting, _members(self.elsewhere(label)) if source.only_new else frozenset())

    def take(self, pages: Mapping[str, Iterable[bytes]]) -> None:
        """Record what this run took. Raises `InputChangedError` if another run has done so meanwhile."""
        taken = {label: [self._store(page) for page in own if page] for label, own in pages.items()}
        entry = {"run": self._setting.run_key, "taken": taken}
        if taken == self._own:
            return
        self._setting.check_fence()
        if not self._log.append(self.known + 1, entry) and (winner := self._log.read(self.known + 1)) != entry:
            raise InputChangedError(f"run {winner['run']} took files or keys while this one was at work")

    def _load(self, entries: Iterable[Taken], label: str) -> Iterator[bytes]:
        return (codec.decode(self._pages.read(name)) for taken in entries for name in taken.get(label, ()))

    def _store(self, page: bytes) -> str:
        name = xxhash.xxh3_128_hexdigest(page)
        self._pages.write(name, codec.encode(page))
        return name


def _members(pages: Iterable[bytes]) -> set[bytes]:
    return {page[start : start + 16] for page in pages for start in range(0, len(page), 16)}
