"""A dataset's files, written while the workers are still busy. Publishing would wait for the disk with idle cores.

This is only a cache. A file has no name until it is published, so no reader sees it and no crash leaves it behind.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import BinaryIO

from airflow_pipeplugin.data.sinks import staging
from airflow_pipeplugin.data.sinks.base import Sink, load_format
from airflow_pipeplugin.data.sinks.staging import Part, PartFields, Staged
from airflow_pipeplugin.data.stream import Setting

MOST_FILES = 256  # each holds a descriptor


class Ahead:
    def __init__(self, sink: Sink, setting: Setting) -> None:
        self._extension, self._folder, self._parts = sink.extension, sink.destination(setting), setting.parts
        self._thread = ThreadPoolExecutor(1, "pipeplugin-ahead")
        self._files: dict[tuple[Part, ...], Future[tuple[BinaryIO, bytes]]] = {}
        self._waiting: list[Part] = []
        self._filled = 0
        self._schema = b""  # of the parts so far

    def add(self, fields: PartFields) -> None:
        """Take the task's next part."""
        if not self._folder.local_path or len(self._files) >= MOST_FILES:
            return
        self._waiting.append(part := Part(*fields))
        self._filled += part.size
        if self._filled >= staging.FILE_BYTES:
            self._files[tuple(self._waiting)] = self._thread.submit(self._write, self._waiting)
            self._waiting, self._filled = [], 0

    def give_name(self, parts: list[Part], schema: bytes, name: str) -> bool:
        """False unless there is a file of these parts in this schema. Writing it again will report any error."""
        future = self._files.pop(tuple(parts), None)
        if future is None or future.cancel() or future.exception():
            return False
        file, its_schema = future.result()
        with file, suppress(OSError):
            if its_schema == schema:
                self._folder.give_name(file, name)
                return True
        return False

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        for future in self._files.values():
            if not (future.cancelled() or future.exception()):
                future.result()[0].close()
        self._files.clear()

    def _write(self, parts: list[Part]) -> tuple[BinaryIO, bytes]:
        assert self._parts is not None
        file_format, staged = load_format(self._extension), Staged(self._parts, parts, None)
        schema = self._schema = file_format.common_schema(staged, self._schema)
        return self._folder.write_nameless(file_format.join(staged, range(len(parts)), schema)), schema
