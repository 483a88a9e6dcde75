"""How a new version replaces the last in a folder that other attempts and other runs may be writing too.

A writer claims its file names in the folder's log, writes the files, and appends a manifest entry. That entry voids
every claim before it: their writers start again on top of the new version. So one writer always gets through, and a
name that was claimed before a manifest, but is not in it, is of no use to anyone.
"""

import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from airflow_pipeplugin.data.sinks.manifest import FOLDER, Manifest, head_log, read_head
from airflow_pipeplugin.state.storage import Storage, join

_FILES_AT_ONCE = 4
_LIKE_OURS = re.compile(r"(part-\d+-\d+|manifest|rejected)-[0-9a-f]{8}\b")


class Draft(NamedTuple):
    """A version to publish, and a writer for each file that is new in it."""

    manifest: Manifest
    files: dict[str, Callable[[], None]]


class _VoidClaimError(Exception):
    pass


def replace_version(
    folder: Storage, draft: Callable[[Manifest | None, str], Draft], check_fence: Callable[[], None]
) -> str:
    """Publish what `draft` makes of the current manifest and a new token. Returns that token."""
    while True:
        last, current = read_head(folder)
        check_fence()  # after the listing: a newer attempt that has claimed since then holds the next number
        token = os.urandom(4).hex()
        manifest, files = draft(current, token)
        name = f"{FOLDER}/manifest-{token}"
        files[name] = partial(folder.write, name, manifest.encode())
        if not head_log(folder).append(last + 1, {"claim": list(files)}):
            continue
        claim = _Claim(folder, last + 1, files, check_fence)
        if claim.write() and (number := claim.finish(name)):
            _tidy(folder, number, keep={name, *manifest.files(), *manifest.rejected_files()})
            return token


class _Claim:
    def __init__(
        self, folder: Storage, number: int, files: dict[str, Callable[[], None]], check_fence: Callable[[], None]
    ) -> None:
        self._folder, self._log, self._files, self._check_fence = folder, head_log(folder), files, check_fence
        self._seen = number  # no entry from the claim up to this one is a manifest
        self._lock = threading.Lock()

    def write(self) -> bool:
        """Write the files, or leave none of them. False if another writer got through first."""
        try:
            _for_each(self._write, list(self._files))
            self._check_fence()
        except BaseException as error:
            with suppress(OSError):
                self._folder.delete(*self._files)
            if not isinstance(error, Exception):
                raise
            self._check_fence()  # either kind of rival deletes files that we were reading
            if self._stands():
                raise
            return False
        return True

    def finish(self, manifest: str) -> int | None:
        """The number of the manifest's entry, or None if another writer got through first."""
        while not self._log.append(self._seen + 1, {"manifest": manifest}):
            if not self._stands():
                self._folder.delete(*self._files)
                return None
            self._check_fence()
        return self._seen + 1

    def _write(self, name: str) -> None:
        if not self._stands():
            raise _VoidClaimError
        self._files[name]()

    def _stands(self) -> bool:
        with self._lock:
            while self._log.has(self._seen + 1):
                if "manifest" in self._log.read(self._seen + 1):
                    return False
                self._seen += 1
            return True


def _for_each(work: Callable[[str], None], names: list[str]) -> None:
    """The parts side by side, and then our own small files."""
    parts = [name for name in names if not name.startswith(FOLDER)]
    if len(parts) > 1:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_FILES_AT_ONCE) as threads:
            list(threads.map(work, parts))
        names = names[len(parts) :]
    for name in names:
        work(name)


def _tidy(folder: Storage, number: int, keep: set[str]) -> None:
    """Delete what the claims before entry `number` listed, except for `keep`."""
    strays: dict[str, str] = {}  # each file, and the name under which it may have been claimed
    for inner in ("", FOLDER):
        found = {name: name for name in folder.list(inner)} | (folder / inner).unfinished()
        strays |= {join(inner, name): join(inner, final) for name, final in found.items() if _LIKE_OURS.match(final)}
    strays = {name: final for name, final in strays.items() if name not in keep}
    log = head_log(folder)
    while strays and (number := number - 1):
        claimed = set(log.read(number).get("claim", ()))
        if dead := [name for name, final in strays.items() if final in claimed]:
            folder.delete(*dead)
            strays = {name: final for name, final in strays.items() if final not in claimed}
