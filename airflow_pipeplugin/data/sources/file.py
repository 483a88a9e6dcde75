"""One version of one input file. Every read makes sure that it still is that version.

A size and an ETag tell that on an object store. On a disk, a copy may keep or restore the time of modification. The
ctime then moves, but it also does for a chmod or a new link, and only the content can tell those from a rewrite.
"""

import io
from collections.abc import Set
from typing import TYPE_CHECKING, Any

import msgspec
import xxhash

from airflow_pipeplugin.data.stream import InputChangedError
from airflow_pipeplugin.state.errors import NoRangesError, StorageError

if TYPE_CHECKING:
    from airflow_pipeplugin.state.storage import FileInfo, Storage

READ_AHEAD = 8 << 20


class File(msgspec.Struct, gc=False):  # a listing may hold millions, and none is part of a cycle
    folder: Storage
    name: str
    size: int
    version: str
    touched: int = 0  # the ctime, where that counts
    digest: bytes | None = None  # of the content, where that was worth reading
    alias: str | None = None  # for a part of one of our datasets, which keeps its records when it is written again
    schema: bytes | None = None  # for such a part, the narrower schema that its run gave it
    layout: Any = None  # how a large file is cut; None for one that is read whole

    @property
    def path(self) -> str:
        return f"{self.folder.url.removesuffix('/')}/{self.name}"

    def identities(self) -> list[bytes]:
        """What a later run knows this version by."""
        return [self._identity(), *(self._identity(proof) for proof in (self.touched, self.digest) if proof)]

    def is_among(self, taken: Set[bytes]) -> bool:
        """Reads the file only if all but its ctime fits."""
        if self._identity() not in taken:
            return False
        if not self.touched or self._identity(self.touched) in taken:
            return True
        self.digest = self.read_digest()
        return self._identity(self.digest) in taken

    def _identity(self, proof: object = None) -> bytes:
        name = (self.folder.url, self.alias) if self.alias else (self.path, self.size, self.version)
        return xxhash.xxh3_128_digest(ascii((name, proof)).encode())

    def read_digest(self) -> bytes:
        digest = xxhash.xxh3_128()
        with self.folder.open(self.name) as content:
            while data := content.read(1 << 18):
                digest.update(data)
        return digest.digest()

    def read(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        if start >= end:
            return b""
        try:
            data = self._fetch(start, end)
        except Exception as error:
            self.check()
            error.add_note(self._note())
            raise
        self.check()
        if len(data) != end - start:
            raise StorageError(f"{self.path}: asked for {end - start} bytes from {start} on, and got {len(data)}")
        return data

    def _fetch(self, start: int, end: int) -> bytes:
        try:
            return self.folder.read(self.name, start, end)
        except NoRangesError:
            if self.size > READ_AHEAD:
                raise
            return self.folder.read(self.name)[start:end]

    def open(self) -> io.BufferedIOBase:
        if self.size <= READ_AHEAD:
            return io.BytesIO(self.read(0, self.size))
        return io.BufferedReader(Window(self), READ_AHEAD)

    def check(self) -> None:
        try:
            now = self.folder.stat(self.name)
        except FileNotFoundError:
            now = None
        self.compare(now)

    def compare(self, now: FileInfo | None) -> None:
        if now is None:
            raise InputChangedError(f"{self.path} has vanished")
        if (now.size, now.version) != (self.size, self.version):
            raise InputChangedError(
                f"{self.path} has changed: it was {self.size} bytes at version {self.version}, "
                f"and is {now.size} bytes at version {now.version}"
            )
        if self.touched and now.touched != self.touched:
            if self.digest is None:
                raise InputChangedError(f"{self.path} may have changed: a rewrite, chmod or link moved its ctime")
            if self.digest != self.read_digest():
                raise InputChangedError(f"{self.path} has changed, though it kept its size and time of modification")
            self.touched = now.touched

    def failed_with(self, error: BaseException) -> bool:
        """Whether the error is the storage's. Libraries raise OSError for damaged content too."""
        return isinstance(error, StorageError) or self._note() in getattr(error, "__notes__", ())

    def _note(self) -> str:
        return f"while reading {self.path}"


class Window(io.RawIOBase):
    """A file object for libraries that want one. Reads inside the range that it holds cost no request."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.position = 0
        self.start, self.held = 0, b""

    def hold(self, start: int, end: int) -> None:
        if not self._holds(start, end):
            self.start, self.held = start, self.file.read(start, end)

    def _holds(self, start: int, end: int) -> bool:
        return self.start <= start and end <= self.start + len(self.held)

    def read(self, size: int = -1) -> bytes:
        start = self.position
        end = self.file.size if size < 0 else min(start + size, self.file.size)
        data = (
            self.held[start - self.start : end - self.start] if self._holds(start, end) else self.file.read(start, end)
        )
        self.position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.file.size)[whence]
        return self.position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
