"""Storage on any fsspec filesystem, such as S3."""

import builtins
import copy
import errno
import io
import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import Any, BinaryIO

import fsspec
from fsspec.dircache import DirCache

from airflow_pipeplugin.state import connections
from airflow_pipeplugin.state.errors import NoRangesError, StorageError
from airflow_pipeplugin.state.retries import http_status, with_retries
from airflow_pipeplugin.state.storage import Data, FileInfo, Filter, Storage, join, pieces

READ_AHEAD = 1 << 20
REQUESTS_AT_ONCE = 10
VERSION_FIELDS = ("ETag", "etag", "generation")  # S3 and HTTP, Azure, Google
TIME_FIELDS = ("LastModified", "last_modified", "mtime", "created")


class _Client:
    """A filesystem that caches no listing, and is built anew in each process because its sockets cannot be shared."""

    def __init__(self, filesystem: fsspec.AbstractFileSystem) -> None:
        self._filesystem, self._pid = filesystem, os.getpid()
        self._inherited: builtins.list[fsspec.AbstractFileSystem] = []

    def get(self) -> fsspec.AbstractFileSystem:
        if self._pid != os.getpid():
            self._inherited.append(self._filesystem)  # collecting it would close the parent's connections
            # A copy is built from the same arguments. Pickling would fail on the session that a connection gives.
            self._filesystem, self._pid = copy.copy(self._filesystem), os.getpid()
        if self._filesystem.dircache.use_listings_cache:
            self._filesystem.dircache = DirCache(use_listings_cache=False)
        return self._filesystem

    def __reduce__(self) -> tuple[Any, ...]:
        return _Client, (self._filesystem,)


class RemoteStorage(Storage):
    def __init__(self, url: str, client: _Client, root: str) -> None:
        self.url, self._client, self._root = url, client, root

    @classmethod
    def connect(cls, url: str) -> RemoteStorage:
        scheme, _, rest = url.partition("://")
        conn_id = rest.partition("/")[0].rpartition("@")[0]
        # A secret key may itself hold a slash, so look for "name:...@" beyond the first one too.
        _, colon, secret = rest.partition("/")[0].partition(":")
        if ":" in conn_id or (colon and "@" in rest and not secret.isdigit()):
            raise ValueError(
                f"The URL {scheme}://***@{rest.rpartition('@')[2]} holds a password, which would reach logs and the "
                f"workspace. Put it in an Airflow connection and write {scheme}://conn_id@bucket/prefix."
            )
        rest = re.sub(r"^([^/]+)//+", r"\1/", rest)  # s3fs would write under "bucket//x" and list "bucket/x"
        filesystem = connections.provider().filesystem(scheme, conn_id) if conn_id else fsspec.filesystem(scheme)
        root = filesystem._strip_protocol(f"{scheme}://{rest.removeprefix(conn_id + '@')}")
        return cls(f"{scheme}://{rest.rstrip('/')}", _Client(filesystem), root)

    def __truediv__(self, name: str) -> RemoteStorage:
        return RemoteStorage(join(self.url, name), self._client, self._path(name))

    def _path(self, name: str) -> str:
        return join(self._root, name)

    def _call(self, method: str, name: str, *args: Any, **options: Any) -> Any:
        call = getattr(self._client.get(), method)
        return with_retries(lambda: call(self._path(name), *args, **options), join(self.url, name))

    def create(self, name: str, data: Data) -> bool:
        try:
            self._call("pipe_file", name, b"".join(pieces(data)), mode="create")
        except OSError as error:
            if isinstance(error, FileExistsError) or http_status(error) == 412:
                return False
            raise
        return True

    def write(self, name: str, data: Data, durable: bool = True) -> None:
        self._call("pipe_file", name, b"".join(pieces(data)))

    def copy_to(self, name: str, other: Storage, other_name: str) -> None:
        if isinstance(other, RemoteStorage) and other._client.get() == self._client.get():
            self._call("cp_file", name, other._path(other_name))  # the bytes stay inside the store
        else:
            super().copy_to(name, other, other_name)

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        if end is not None and end <= (start or 0):
            return b""
        try:
            return bytes(self._call("cat_file", name, start=start or None, end=end))
        except OSError as error:
            if http_status(error) == 416:  # the range starts past the end
                return b""
            raise
        except ValueError as error:
            if "range requests" in str(error):  # fsspec has no class for it
                raise NoRangesError(
                    f"{join(self.url, name)}: the server sent the whole file for a part of it. "
                    "Copy the file to a disk, or to a store that serves ranges"
                ) from None
            raise

    def open(self, name: str) -> BinaryIO:
        return io.BufferedReader(_RangeReader(self, name, self.stat(name).size), READ_AHEAD)

    def exists(self, name: str) -> bool:
        try:
            self._call("info", name)
        except FileNotFoundError:  # unlike fsspec's exists, let a failing store be heard
            return False
        return True

    def stat(self, name: str) -> FileInfo:
        details = self._call("info", name)
        if details["type"] == "directory":
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), join(self.url, name))
        return _file_info(name, details)

    def _children(self, name: str, recursive: bool) -> builtins.list[tuple[str, dict[str, Any]]]:
        """Names within a folder, with their details. Stores also list a file as itself, and markers of folders."""
        try:
            found = self._call("find", name, detail=True).values() if recursive else self._call("ls", name, detail=True)
        except FileNotFoundError, NotADirectoryError:
            return []
        prefix = self._path(name).rstrip("/") + "/"
        below = ((details["name"].removeprefix(prefix), details) for details in found if prefix in details["name"])
        return [(child, details) for child, details in below if child]

    def list(self, name: str = "") -> builtins.list[str]:
        return sorted({child.rstrip("/") for child, _ in self._children(name, recursive=False)})

    def _subfolders(self, name: str) -> builtins.list[str]:
        children = self._children(name, recursive=False)
        return [child.rstrip("/") for child, details in children if details["type"] == "directory"]

    def walk(self, name: str = "", *, recursive: bool = True, only: Filter = bool) -> builtins.list[FileInfo]:
        return sorted(
            _file_info(join(name, child), details)
            for child, details in self._children(name, recursive)
            if details["type"] == "file" and not child.endswith("/") and only(join(name, child))
        )

    def each[Item, T](self, request: Callable[[Item], T], items: Iterable[Item]) -> Iterable[T]:
        self._client.get()  # after a fork it is rebuilt once, before the threads need it
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(request, items))

    def probe(self) -> None:
        filesystem = self._client.get()
        # fsspec's default looks first and writes second. That passes a probe, and loses a race.
        if not filesystem.async_impl and type(filesystem).pipe_file is fsspec.AbstractFileSystem.pipe_file:
            raise StorageError(
                f"{self.url} has no atomic create-if-absent, so two attempts could overwrite each other's commits. "
                "Use a disk, or a store with conditional writes such as S3."
            )
        super().probe()

    def delete(self, *names: str) -> None:
        self.each(self._delete, names)  # not fsspec's rm, which takes a name with brackets for a pattern

    def _delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._call("rm_file", name)

    def delete_tree(self, name: str = "") -> None:
        self.delete(*(file.name for file in self.walk(name)))


class _RangeReader(io.RawIOBase):
    """Each read is a ranged request, so that one which fails can be retried alone."""

    def __init__(self, storage: Storage, name: str, size: int) -> None:
        self._storage, self._name, self._size, self._position = storage, name, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self._take(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, count: int) -> bytes:
        data = self._storage.read(self._name, self._position, min(self._position + count, self._size))
        self._position += len(data)
        return data


def _file_info(name: str, details: dict[str, Any]) -> FileInfo:
    moment = next(filter(None, map(details.get, TIME_FIELDS)), 0)
    modified = moment.timestamp() if isinstance(moment, datetime) else float(moment)
    version = next(filter(None, map(details.get, VERSION_FIELDS)), modified)
    return FileInfo(name, details["size"], str(version).strip('"'), modified)
