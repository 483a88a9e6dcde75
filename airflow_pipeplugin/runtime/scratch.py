"""A task's temporary folder on this machine.

Every attempt gets the same path. So a list of files that was frozen in it still holds on a retry and in every shard,
and what a killed attempt left is cleared away by the next.
"""

import fcntl
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

PREFIX = "pipeplugin-folders-"


class Scratch:
    """Only readers may be `shared`. Where a live attempt has the name, or there is none, the path is random."""

    def __init__(self, name: str | None, *, shared: bool) -> None:
        self.path = Path(tempfile.gettempdir(), f"{PREFIX}{os.getuid()}-{name}")
        lock = _claim(self.path, shared) if name else None
        if lock is None:
            self.path = Path(tempfile.mkdtemp(prefix=PREFIX))
            lock = os.open(self.path, os.O_RDONLY)
        self.close = weakref.finalize(self, _release, self.path, lock, os.getpid())


def empty(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _claim(path: Path, shared: bool) -> int | None:
    """A descriptor that holds a lock on the folder."""
    while True:
        with suppress(FileExistsError):
            path.mkdir(mode=0o700)
        try:
            lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue
        except OSError:
            return None
        is_ours = os.fstat(lock).st_uid == os.getuid()
        alone = is_ours and _lock_alone(lock)
        if not alone and not (is_ours and shared):
            os.close(lock)
            return None
        if alone and _is_at(lock, path):
            empty(path)
        if shared:
            fcntl.flock(lock, fcntl.LOCK_SH)
        if _is_at(lock, path):  # else its last user has deleted it meanwhile
            return lock
        os.close(lock)


def _release(path: Path, lock: int, pid: int) -> None:
    if os.getpid() == pid and _lock_alone(lock) and _is_at(lock, path):
        shutil.rmtree(path, ignore_errors=True)
    os.close(lock)


def _lock_alone(lock: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _is_at(lock: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(lock), path.lstat())
    return False
