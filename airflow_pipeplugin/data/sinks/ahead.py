"""A dataset's files, written while the workers are still busy. Publishing would wait for the disk with idle cores.

This is only a cache. A file has no name until it is published, so no reader sees it and no crash leaves it behind.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO

from airflow_pipeplugin.data.sinks.base import Sink, load_format
from airflow_pipeplugin.data.sinks.staging import Filling, Part, PartFields, Staged
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.state.storage import Storage

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

MOST_FILES = 256  # each holds a descriptor


class Ahead:
    def __init__(self, sink: Sink, setting: Setting) -> None:
        self._sink, self._setting = sink, setting
        self._filling = Filling()
        self._thread: ThreadPoolExecutor | None = None
        self._files: dict[range, Future[tuple[BinaryIO, bytes]]] = {}
        self._schema = b""  # of the parts so far

    def follow(self, parts: Sequence[tuple[object, PartFields]]) -> None:
        """Given all of the task's parts so far, start the files that they fill."""
        for _, fields in parts[self._filling.rest.stop :]:
            if group := self._filling.add(Part(*fields)):
                self._start(group, [Part(*parts[index][1]) for index in group])

    def give_name(self, group: range, schema: bytes, folder: Storage, name: str) -> bool:
        """False unless there is a file of these parts in this schema. Writing it again will report any error."""
        future = self._files.pop(group, None)
        if future is None or future.cancel() or future.exception():
            return False
        file, its_schema = future.result()
        with file, suppress(OSError):
            if its_schema == schema:
                folder.give_name(file, name)
                return True
        return False

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(cancel_futures=True)
        for future in self._files.values():
            if not (future.cancelled() or future.exception()):
                future.result()[0].close()
        self._files.clear()

    def _start(self, group: range, parts: list[Part]) -> None:
        from concurrent.futures import ThreadPoolExecutor

        if len(self._files) < MOST_FILES and (folder := self._sink.destination(self._setting)).local_path:
            self._thread = self._thread or ThreadPoolExecutor(1, "pipeplugin-ahead")
            self._files[group] = self._thread.submit(self._write, folder, parts)

    def _write(self, folder: Storage, parts: list[Part]) -> tuple[BinaryIO, bytes]:
        file_format, staged = load_format(self._sink.extension), Staged(self._setting.staging, parts, None)
        schema = self._schema = file_format.common_schema(staged, self._schema)
        return folder.write_nameless(file_format.join(staged, range(len(parts)), schema)), schema
