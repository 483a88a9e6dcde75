"""Storage on a disk, local or shared."""

import builtins
import errno
import mmap
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from airflow_pipeplugin.state.errors import StorageError
from airflow_pipeplugin.state.storage import Bytes, Data, FileInfo, Filter, Storage, join, pieces

TEMPORARY = ".pipeplugin-tmp"  # ends the name of a file that is not yet whole
_WORTH_MAPPING = 1 << 20
_STRIDE, _TRAIL = 1 << 20, 32 << 20  # how often a durable file is passed on to the disk, and how far back


class LocalStorage(Storage):
    """A file is written under a temporary name, and gets its own only once it is whole."""

    def __init__(self, path: str) -> None:
        self.url = self.local_path = path

    def __truediv__(self, name: str) -> LocalStorage:
        return LocalStorage(self._path(name))

    def _path(self, name: str) -> str:
        return join(self.url, name)

    def create(self, name: str, data: Data) -> bool:
        path = self._path(name)
        with _temporary_beside(path) as temporary:
            _write(temporary, data, durable=True)
            try:
                os.link(temporary, path)
            except FileExistsError:
                return False
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                    raise
                raise StorageError(
                    f"Cannot create {path} only if it is absent: its disk has no hard links. "
                    "Use another disk, or for a mounted bucket its own URL, such as s3://conn_id@bucket/prefix."
                ) from error
        _sync(os.path.dirname(path))
        return True

    def write(self, name: str, data: Data, durable: bool = True) -> None:
        path = self._path(name)
        with _temporary_beside(path) as temporary:
            _write(temporary, data, durable)
            os.replace(temporary, path)
        if durable:
            _sync(os.path.dirname(path))

    def make_durable(self, *names: str) -> None:
        for name in (*names, ""):
            with suppress(FileNotFoundError):
                _sync(self._path(name))

    def write_nameless(self, data: Data) -> BinaryIO:
        if sys.platform != "linux":
            raise NotImplementedError
        _make_folder(self.url)
        with ExitStack() as on_failure:
            file = on_failure.enter_context(open(os.open(self.url, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb"))
            _write(_path_of(file), data, durable=True)
            on_failure.pop_all()
        return file

    def give_name(self, nameless: BinaryIO, name: str) -> None:
        os.link(_path_of(nameless), self._path(name), follow_symlinks=True)
        self.make_durable(name)

    def copy_to(self, name: str, other: Storage, other_name: str) -> None:
        if not isinstance(other, LocalStorage):
            return super().copy_to(name, other, other_name)
        source, path = self._path(name), other._path(other_name)
        with _temporary_beside(path) as temporary:
            try:
                os.link(source, temporary)
            except OSError:  # another disk
                shutil.copyfile(source, temporary)
                _sync(temporary)
            os.replace(temporary, path)
        return _sync(os.path.dirname(path))

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        with open(self._path(name), "rb") as file:
            if start:
                file.seek(start)
            return file.read(-1 if end is None else max(0, end - (start or 0)))

    def view(self, name: str) -> Bytes:
        return content_of(self._path(name))

    def open(self, name: str) -> BinaryIO:
        return open(self._path(name), "rb")

    def exists(self, name: str) -> bool:
        try:
            os.stat(self._path(name))
        except FileNotFoundError, NotADirectoryError:  # unlike os.path.exists, let a failing disk be heard
            return False
        return True

    def stat(self, name: str) -> FileInfo:
        status = os.stat(self._path(name))
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), self._path(name))
        return FileInfo(name, status.st_size, str(status.st_mtime_ns), status.st_mtime, status.st_ctime_ns)

    def list(self, name: str = "") -> builtins.list[str]:
        return sorted(child for child in _children(self._path(name)) if not child.endswith(TEMPORARY))

    def unfinished(self) -> dict[str, str]:
        return {child: child[1:].rsplit(".", 2)[0] for child in _children(self.url) if child.endswith(TEMPORARY)}

    def walk(self, name: str = "", *, recursive: bool = True, only: Filter = bool) -> builtins.list[FileInfo]:
        files = []
        for bare in self.list(name):
            child = join(name, bare)
            try:
                files.append(self.stat(child))
            except IsADirectoryError:
                files += self.walk(child, only=only) if recursive else []
            except FileNotFoundError:
                # One that was deleted since it was listed is no loss. A broken link would be input silently left out.
                if only(child) and not bare.startswith(".") and os.path.islink(self._path(child)):
                    raise FileNotFoundError(f"{self._path(child)} is a broken link. Mend or remove it.") from None
        return sorted(file for file in files if only(file.name))

    def delete(self, *names: str) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                os.unlink(self._path(name))

    def delete_tree(self, name: str = "") -> None:
        path = self._path(name)
        while os.path.lexists(path):
            with suppress(FileNotFoundError):  # someone else is deleting it too
                shutil.rmtree(path)


def content_of(path: str | os.PathLike[str]) -> Bytes:
    """A large file is mapped, so it must not change while this is in use."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size < _WORTH_MAPPING:
            return file.read()
        return memoryview(mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ, trackfd=False))


def _path_of(file: BinaryIO) -> str:
    return f"/proc/self/fd/{file.fileno()}"


def _children(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError, NotADirectoryError:
        return []


@contextmanager
def _temporary_beside(path: str) -> Iterator[str]:
    folder, name = os.path.split(path)
    _make_folder(folder)
    short = os.fsdecode(os.fsencode(name)[:200])  # a name may take 255 bytes
    temporary = f"{folder}/.{short}.{os.urandom(8).hex()}{TEMPORARY}"
    try:
        yield temporary
    except OSError as error:
        if error.filename in (None, temporary) and error.errno:
            raise OSError(error.errno, error.strerror, path) from None
        raise
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def _make_folder(folder: str) -> None:
    """A file is only as durable as the folders that lead to it."""
    if not os.path.isdir(folder):
        if os.path.isfile(folder):
            raise NotADirectoryError(errno.ENOTDIR, "A file is in the way of a folder", folder)
        parent = os.path.dirname(folder)
        _make_folder(parent)
        os.makedirs(folder, exist_ok=True)
        _sync(parent)


def _write(path: str, data: Data, durable: bool) -> None:
    with open(path, "wb") as file:
        written = passed_on = 0
        for piece in pieces(data):
            written += file.write(piece)
            if durable and written - passed_on >= _STRIDE:
                _write_behind(file.fileno(), max(0, passed_on - _TRAIL))
                passed_on = written
        if durable:
            file.flush()
            os.fsync(file.fileno())


def _write_behind(descriptor: int, start: int) -> None:
    """Start writing what is new, and free for reuse the pages that are on the disk by now.

    Those are few, unless the disk is so fast that reading them again costs less than fresh pages do.
    """
    if sys.platform == "linux":
        with suppress(OSError):  # it is only advice
            os.posix_fadvise(descriptor, start, 0, os.POSIX_FADV_DONTNEED)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
