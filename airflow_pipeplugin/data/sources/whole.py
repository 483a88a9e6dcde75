"""A record for each file."""

from dataclasses import dataclass

from airflow_pipeplugin.data.block import Block, RecordError, lines_of
from airflow_pipeplugin.data.sources.base import Chunks
from airflow_pipeplugin.data.sources.file import File
from airflow_pipeplugin.data.sources.file_source import FileChunks, FileSource
from airflow_pipeplugin.data.sources.textual import MAX_RECORD_BYTES


@dataclass(frozen=True, kw_only=True)
class WholeFiles(FileSource):
    name = "read_files"

    max_record_bytes: int = MAX_RECORD_BYTES

    def chunks(self, files: list[File], size: int, arrow: bool) -> Chunks:
        for file in files:
            if file.size > self.max_record_bytes:
                raise RecordError(
                    f"{file.path} has {file.size} bytes, and the limit for a record is {self.max_record_bytes}. "
                    "Leave the file out, or raise max_record_bytes="
                )
        return WholeFileChunks(self, files, size)


class WholeFileChunks(FileChunks):
    def read_whole(self, file: File) -> list[Block]:
        record = {"path": file.path, "data": file.read(0, file.size)}
        return [Block([record], [1], lines_of(file.path))]
