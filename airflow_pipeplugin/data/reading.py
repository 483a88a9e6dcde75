"""The functions that start a pipe."""

from collections.abc import Iterable

from airflow_pipeplugin.data.block import Record
from airflow_pipeplugin.data.pipe import Pipe
from airflow_pipeplugin.data.references import Blob
from airflow_pipeplugin.data.sources.items import Items


def from_items(items: Iterable[Record] | Blob) -> Pipe:
    """The records of a list, or of a blob that holds one."""
    return Pipe(Items(items=items if isinstance(items, Blob) else list(items)))
