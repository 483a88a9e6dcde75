"""The files that a task holds open for writing in its folders.

A text file, such as a log or a CSV, is whole once it is flushed. A binary one may be an archive or a database whose
writer holds part of it back, so it cannot be saved while it is open.
"""

import gc
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class OpenFiles:
    def __init__(self) -> None:
        self._found: dict[tuple[Path, int], io.TextIOWrapper | None] = {}  # by path and descriptor: searching is slow

    def flush(self, folders: Iterable[Path]) -> str | None:
        """Flush the text files, and return the name of any other."""
        for (path, _), file in self._find(folders).items():
            if file is None:
                return path.name
            file.flush()
        return None

    @contextmanager
    def reopened(self, folders: Iterable[Path]) -> Iterator[None]:
        """While this is entered the files may be replaced. Afterwards each is open at the end of its successor."""
        files = [(path, file) for (path, _), file in self._find(folders).items() if file]
        for _, file in files:
            file.flush()
        yield
        for path, file in files:
            with open(path, "a+b") as successor:
                os.dup2(successor.fileno(), file.fileno(), inheritable=False)
            file.seek(0, os.SEEK_END)

    def _find(self, folders: Iterable[Path]) -> dict[tuple[Path, int], io.TextIOWrapper | None]:
        filled = [folder.resolve() for folder in folders if any(folder.iterdir())]
        if not filled:
            return {}
        import psutil

        files = [
            (Path(file.path), file.fd) for file in psutil.Process().open_files() if getattr(file, "mode", "") != "r"
        ]
        known = {key: file for key, file in self._found.items() if not (file and file.closed)}
        self._found = {
            (path, descriptor): known[path, descriptor] if (path, descriptor) in known else _text_file(descriptor)
            for path, descriptor in files
            if any(map(path.is_relative_to, filled))
        }
        return self._found


def _text_file(descriptor: int) -> io.TextIOWrapper | None:
    """The one that writes straight to this descriptor, and not through gzip or the like."""
    for file in gc.get_objects():
        if type(file) is io.TextIOWrapper:
            with suppress(ValueError, AttributeError):  # closed, or no file on a disk
                if type(file.buffer.raw) is io.FileIO and file.fileno() == descriptor:
                    return file
    return None
