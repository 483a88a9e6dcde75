"""Local folders: those that `ctx.folder()` makes, and the copies that readers of such a blob get."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from airflow_pipeplugin.runtime.open_files import OpenFiles
from airflow_pipeplugin.runtime.scratch import PREFIX, Scratch, empty
from airflow_pipeplugin.runtime.workspace import safe_name
from airflow_pipeplugin.state import codec
from airflow_pipeplugin.state.errors import DamagedError
from airflow_pipeplugin.state.local import content_of
from airflow_pipeplugin.state.storage import Bytes, Storage

_COPY_TIME = 1_000_000_000  # any fixed time will do; zip files refuse those before 1980

# For each path within a folder: the stored file's name, its digest and its mode; or None for a subfolder.
Listing = dict[str, tuple[str, str, int] | None]


@dataclass(frozen=True)
class _StoredPath:
    """A path into a local folder, as it stands in a blob."""

    listing: Listing
    within: str
    as_text: bool


class Folders:
    """The local folders of one attempt, or of one `Run`. Their files are stored in `storage`, under `files/`."""

    def __init__(
        self, storage: Storage | None = None, generation: int = 0, *, name: str | None = None, shared: bool = False
    ) -> None:
        """`name` and `shared` are those of the `Scratch` that is made once a folder is needed."""
        self._storage, self._generation, self._name, self._shared = storage, generation, name, shared
        self._scratch: Scratch | None = None
        self._copies: Counter[str] = Counter()
        self._saved_with_commits: dict[str, Path] = {}
        self._open_files = OpenFiles()
        self._stored: set[str] = set()
        self.needed: set[str] = set()  # the stored files that the last commit, or the outputs, name

    def new(self, key: str | None = None, listing: Listing | None = None) -> Path:
        """With a `key`, the folder is saved with every commit."""
        if key is None:
            return Path(tempfile.mkdtemp(dir=self._root()))
        folder = self._saved_with_commits[key] = self._root() / safe_name(key)
        folder.mkdir()
        self._fill(folder, listing or {})
        return folder

    def copy(self, listing: Listing, source: Storage) -> Path:
        """A stored folder, at a path and with file times that are the same in every attempt."""
        name = xxhash.xxh3_64_hexdigest(repr(listing).encode())
        self._copies[name] += 1
        folder = self._root() / f"{name}-{self._copies[name]}"
        if not folder.exists():
            filled = self.new()
            self._fill(filled, listing, source)
            with suppress(OSError):  # another shard was faster
                filled.rename(folder)
        return folder

    def close(self) -> None:
        if self._scratch:
            self._scratch.close()

    def file_in_use(self) -> str | None:
        """The name of a file that is open for writing and cannot be saved as it is."""
        return self._open_files.flush(self._saved_with_commits.values())

    def save(self) -> dict[str, Listing]:
        self.needed = set()
        return {key: self._store_folder(folder) for key, folder in self._saved_with_commits.items()}

    def restore(self, saved: dict[str, Listing]) -> None:
        with self._open_files.reopened(self._saved_with_commits.values()):
            for key in self._saved_with_commits.keys() & saved.keys():
                folder = self._saved_with_commits[key]
                empty(folder)
                self._fill(folder, saved[key])

    def store(self, data: Bytes, label: str) -> tuple[str, str]:
        """The name and the digest of the stored file. The same content is written once."""
        assert self._storage
        digest = xxhash.xxh3_128_hexdigest(data)
        name = f"files/{self._generation}/{digest}-{safe_name(label)}"
        if name not in self._stored:
            self._storage.write(name, data)
        self._stored.add(name)
        self.needed.add(name)
        return name, digest

    def read(self, name: str) -> Bytes:
        assert self._storage
        with _missing_is_damage():
            return self._storage.view(name)

    def has_outdated(self) -> bool:
        return not self._stored <= self.needed

    def delete_outdated(self) -> None:
        if self._storage and self.has_outdated():
            self._storage.delete(*(self._stored - self.needed))
            self._stored &= self.needed

    def storable(self, value: Any) -> Any:
        """The value, with the files stored of every folder of ours that it points into."""
        if self._scratch is None:
            return value
        if isinstance(value, (Path, str)) and str(value).startswith(f"{self._root()}/"):
            name, *within = Path(value).relative_to(self._root()).parts
            listing = self._store_folder(self._root() / name)
            return _StoredPath(listing, "/".join(within), isinstance(value, str))
        if type(value) is dict:
            return {key: self.storable(member) for key, member in value.items()}
        return type(value)(map(self.storable, value)) if type(value) in (list, tuple) else value

    @contextmanager
    def fetching_from(self, source: Storage) -> Iterator[None]:
        """While this is entered, decoding a blob makes local copies of its folders."""
        token = _fetching.set((self, source))
        try:
            yield
        finally:
            _fetching.reset(token)

    def _root(self) -> Path:
        self._scratch = self._scratch or Scratch(self._name, shared=self._shared)
        return self._scratch.path

    def _store_folder(self, folder: Path) -> Listing:
        paths = sorted(folder.rglob("*"))
        return {
            path.relative_to(folder).as_posix(): None if path.is_dir() else self._store_file(path) for path in paths
        }

    def _store_file(self, path: Path) -> tuple[str, str, int]:
        return *self.store(content_of(path), path.name), path.stat().st_mode & 0o777

    def _fill(self, folder: Path, listing: Listing, source: Storage | None = None) -> None:
        source = source or self._storage
        for within, entry in listing.items():
            if within.startswith("/") or ".." in within.split("/"):
                raise DamagedError(f"a stored folder names {within!r}, which is outside it")
            if entry is None:
                (folder / within).mkdir()
                continue
            assert source
            name, digest, mode = entry
            with _missing_is_damage(), source.open(name) as stored, open(folder / within, "wb") as copy:
                shutil.copyfileobj(stored, copy)
            if xxhash.xxh3_128_hexdigest(content_of(folder / within)) != digest:
                raise DamagedError(f"{source.url}/{name} is damaged")
            (folder / within).chmod(mode | 0o600)
            os.utime(folder / within, (_COPY_TIME, _COPY_TIME))


def is_local_copy(value: Any) -> bool:
    """Whether a value is a path into a folder that was made from a blob."""
    return isinstance(value, (Path, str)) and str(value).startswith(os.path.join(tempfile.gettempdir(), PREFIX))


@contextmanager
def _missing_is_damage() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise DamagedError(f"a stored file is missing: {error}") from error


def _fetch(fields: tuple[Listing, str, bool]) -> Any:
    listing, within, as_text = fields
    folders, source = _fetching.get()
    path = folders.copy(listing, source) / within
    return str(path) if as_text else path


_fetching: ContextVar[tuple[Folders, Storage]] = ContextVar("fetching")
codec.register(_StoredPath, lambda path: (path.listing, path.within, path.as_text), _fetch, tag="folder")
