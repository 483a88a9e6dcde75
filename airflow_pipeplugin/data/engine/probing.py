"""What one chunk in the middle of the input says about the rest, and so about the size that chunks should have."""

from contextlib import suppress
from typing import Any, cast

from airflow_pipeplugin.data.block import Block, RecordError, lines_of
from airflow_pipeplugin.data.engine.layout import CALLS_A_WINDOW, FEWEST_CHUNKS, FINE_CHUNK_BYTES
from airflow_pipeplugin.data.sources.base import Chunks, Source
from airflow_pipeplugin.data.sources.file_source import FileChunks, FileSource
from airflow_pipeplugin.data.sources.textual import TextualSource
from airflow_pipeplugin.data.stream import Setting

USUAL_FIELDS = 16


def density(chunks: Chunks) -> int:
    """About how many records a chunk has."""
    return max(1, len(_middle(chunks)))


def chunk_for_full_calls(source: Source, listing: Any, setting: Setting, grain: int) -> int | None:
    """Compressed files cannot be regrouped, so `map_batches` may need them listed again with this larger chunk."""
    if grain == 1 or not isinstance(source, TextualSource) or source.chunk_bytes:
        return None
    chunks = cast(FileChunks, source.open(listing, setting, verify=False))
    if chunks.seekable or chunks.size >= setting.largest_chunk:
        return None
    factor = CALLS_A_WINDOW * grain // density(chunks)
    return chunks.size * factor if factor > 1 else None


def chunk_for_wide_records(source: Source, listing: Any, setting: Setting) -> int | None:
    """A table has a fixed cost for each column, so a small input with many is better cut into fewer chunks."""
    if not isinstance(source, FileSource) or source.chunk_bytes or setting.smallest_chunk > 1:
        return None
    chunks = cast(FileChunks, source.open(listing, setting, verify=False))
    if chunks.size >= FINE_CHUNK_BYTES:
        return None
    data = _middle(chunks).data
    fields = max(map(len, data), default=0) if isinstance(data, list) else data.num_columns
    size = min(chunks.size * (fields // USUAL_FIELDS), sum(map(source.estimate, chunks.files)) // FEWEST_CHUNKS)
    return size if size > chunks.size else None


def _middle(chunks: Chunks) -> Block:
    with suppress(RecordError):  # reported when the chunk's turn comes
        if len(chunks):
            return chunks.read(next(chunks.split(len(chunks) // 2)))
    return Block([], [], lines_of(""))
