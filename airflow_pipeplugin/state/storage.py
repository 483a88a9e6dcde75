"""A folder on a disk or in an object store. All reading and writing of files goes through it."""

import builtins
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import BinaryIO, NamedTuple

from airflow_pipeplugin.state.errors import StorageError

Bytes = bytes | bytearray | memoryview
Data = Bytes | Iterable[Bytes]  # several pieces are written one after another, which spares joining them
Filter = Callable[[str], bool]

WILDCARD = re.compile(r"[*?[]")


class FileInfo(NamedTuple):
    name: str  # relative to the storage that was asked
    size: int
    version: str  # changes when the file does: its time in nanoseconds, or its ETag
    modified: float  # seconds since 1970
    touched: int = 0  # on a disk, its ctime: any write moves it, but so do a chmod and a new link


class Storage(ABC):
    """Names are relative and use "/"; the empty name is the storage's own path. Nothing is cached.

    Folders come into being when a file is written. A storage can be pickled, and used after a fork.
    """

    url: str  # gives the same storage when passed to `at`, and holds no credential
    local_path: str | None = None

    @staticmethod
    def at(location: str | os.PathLike[str] | Storage) -> Storage:
        """The storage at a path, or at a URL such as `s3://conn_id@bucket/prefix`."""
        if isinstance(location, Storage):
            return location
        url = os.fspath(location).removeprefix("file://").removeprefix("local://")
        if re.match(r"[A-Za-z][\w+.-]*://", url):
            from airflow_pipeplugin.state.remote import RemoteStorage

            return RemoteStorage.connect(url)
        from airflow_pipeplugin.state.local import LocalStorage

        return LocalStorage(os.path.abspath(os.path.expanduser(url)))

    @abstractmethod
    def __truediv__(self, name: str) -> Storage: ...

    @abstractmethod
    def create(self, name: str, data: Data) -> bool:
        """Write a whole, durable file unless the name is taken. A request that was retried may lose to itself."""

    @abstractmethod
    def write(self, name: str, data: Data, durable: bool = True) -> None:
        """Write a file or replace it. Readers see the old bytes or the new."""

    @abstractmethod
    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        """A file, or as much as it has of a range. Raises `FileNotFoundError`."""

    @abstractmethod
    def open(self, name: str) -> BinaryIO:
        """A seekable file to read from."""

    @abstractmethod
    def exists(self, name: str) -> bool:
        """Whether there is a file or a folder of that name."""

    @abstractmethod
    def stat(self, name: str) -> FileInfo:
        """Raises `FileNotFoundError`, or `IsADirectoryError` for a folder."""

    @abstractmethod
    def list(self, name: str = "") -> builtins.list[str]:
        """The bare names of the files and folders directly in a folder, sorted. A missing folder has none."""

    @abstractmethod
    def walk(self, name: str = "", *, recursive: bool = True, only: Filter = bool) -> builtins.list[FileInfo]:
        """The files in a folder, sorted by name, or those whose name `only` accepts."""

    @abstractmethod
    def delete(self, *names: str) -> None:
        """Delete those of the files that exist."""

    @abstractmethod
    def delete_tree(self, name: str = "") -> None:
        """Delete a folder, if it exists, with all that is in it."""

    def view(self, name: str) -> Bytes:
        """A whole file that is never written to again. On a disk it takes no memory besides the kernel's cache."""
        return self.read(name)

    def each[Item, T](self, request: Callable[[Item], T], items: Iterable[Item]) -> Iterable[T]:
        """Make a request for each item, several at once where each waits for a network. Results keep their order."""
        return map(request, items)

    def make_durable(self, *names: str) -> None:  # noqa: B027 - an object store's files always are
        """Do for those of the files that exist what `write(durable=False)` left out."""

    def unfinished(self) -> dict[str, str]:
        """The hidden files in this folder that are being written, or whose writer was killed, with their aims."""
        return {}

    def write_nameless(self, data: Data) -> BinaryIO:
        """A durable file that is gone once it is closed, unless it gets a name. Only some disks of Linux have those."""
        raise NotImplementedError

    def give_name(self, nameless: BinaryIO, name: str) -> None:
        raise NotImplementedError

    def copy_to(self, name: str, other: Storage, other_name: str) -> None:
        """Make a file appear, whole, in another storage, replacing any of that name. On one disk it is a link."""
        other.write(other_name, self.read(name))

    def glob(self, pattern: str) -> builtins.list[FileInfo]:
        """The files that match, sorted. `**` spans folders. As in a shell, wildcards skip names that start with "."."""
        parts = [part for part in pattern.split("/") if part]
        deep = parts.index("**") if "**" in parts else len(parts) - 1
        folders = [""]
        for part in parts[:deep]:
            folders = [join(folder, name) for folder in folders for name in self._candidates(folder, part)]

        def wanted(name: str) -> bool:
            return _matches(name.split("/")[deep:], parts[deep:])

        return sorted(file for folder in folders for file in self.walk(folder, recursive="**" in parts, only=wanted))

    def _candidates(self, folder: str, part: str) -> builtins.list[str]:
        return [name for name in self._subfolders(folder) if _fits(name, part)] if WILDCARD.search(part) else [part]

    def _subfolders(self, name: str) -> builtins.list[str]:
        """May include files, where looking inside one costs next to nothing."""
        return self.list(name)

    def probe(self) -> None:
        """Raise unless files can be written here, and only the first to create a name succeeds."""
        name = f".probe-{os.urandom(8).hex()}"
        self.create(name, b"first")
        try:
            honoured = not self.create(name, b"second") and self.read(name) == b"first"
        finally:
            self.delete(name)
        if not honoured:
            raise StorageError(
                f"{self.url} ignores create-if-absent: it let a second writer replace a file, so two attempts could "
                "overwrite each other's commits. Use a disk, or a store with conditional writes (If-None-Match)."
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Storage) and self.url == other.url

    def __hash__(self) -> int:
        return hash(self.url)

    def __repr__(self) -> str:
        return f"Storage.at({self.url!r})"


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}" if folder and name else folder or name


def pieces(data: Data) -> Iterable[Bytes]:
    """A file's content as pieces, whichever way it was given."""
    try:
        return [memoryview(data)]  # type: ignore[arg-type]
    except TypeError:
        return data  # type: ignore[return-value]


def _fits(name: str, part: str) -> bool:
    return fnmatchcase(name, part) and (part.startswith(".") or not name.startswith("."))


def _matches(names: list[str], parts: list[str]) -> bool:
    if not names or not parts:
        return not names and not parts
    if parts[0] == "**":
        return _matches(names, parts[1:] or ["*"]) or (_fits(names[0], "*") and _matches(names[1:], parts))
    return _fits(names[0], parts[0]) and _matches(names[1:], parts[1:])
