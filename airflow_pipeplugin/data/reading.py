"""The functions that start a pipe.

A path is a file, a folder, a glob, a URL, a template, a `Blob`, a `Dataset` or a list of these. With `only_new`, a
source leaves out what the same task took in other runs. `chunk_bytes` overrides the size of the units of work.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_pipeplugin.data.block import Record
from airflow_pipeplugin.data.pipe import Pipe
from airflow_pipeplugin.data.references import Blob
from airflow_pipeplugin.data.sources.csv.source import Csv
from airflow_pipeplugin.data.sources.custom import Custom
from airflow_pipeplugin.data.sources.items import Items
from airflow_pipeplugin.data.sources.jsonl import MAX_DEPTH, Jsonl
from airflow_pipeplugin.data.sources.parquet import Parquet
from airflow_pipeplugin.data.sources.paths import as_paths
from airflow_pipeplugin.data.sources.text import Text
from airflow_pipeplugin.data.sources.textual import MAX_RECORD_BYTES
from airflow_pipeplugin.data.sources.torch_style import TorchStyle
from airflow_pipeplugin.data.sources.whole import WholeFiles
from airflow_pipeplugin.data.stages.mix import Mix

if TYPE_CHECKING:
    from airflow_pipeplugin.data.dataset import Dataset

type Path = str | os.PathLike[str] | Blob | Dataset
type Paths = Path | Iterable[Path]


def read_jsonl(
    path: Paths,
    *,
    encoding: str = "utf-8",
    max_depth: int = MAX_DEPTH,
    max_record_bytes: int = MAX_RECORD_BYTES,
    only_new: bool = False,
    chunk_bytes: int | None = None,
) -> Pipe:
    """A record for each line that holds a JSON object. Blank lines are skipped."""
    return Pipe(
        Jsonl(
            as_paths(path),
            encoding=encoding,
            max_depth=max_depth,
            max_record_bytes=max_record_bytes,
            only_new=only_new,
            chunk_bytes=chunk_bytes,
        )
    )


def read_csv(
    path: Paths,
    *,
    delimiter: str | None = None,
    skip_rows: int = 0,
    names: Sequence[str] | None = None,
    types: Mapping[str, Callable[[str], Any]] | None = None,
    quoted: bool = True,
    encoding: str = "utf-8",
    max_record_bytes: int = MAX_RECORD_BYTES,
    only_new: bool = False,
    chunk_bytes: int | None = None,
) -> Pipe:
    """A record for each row, keyed by the header, which follows `skip_rows` lines; or by `names`, if there is none.

    Commas, semicolons, tabs and bars are told apart unless `delimiter` is given. Cells stay text unless `types` maps
    their column to int, float, bool or a function. With `quoted=False`, quotes are characters like any other.
    """
    return Pipe(
        Csv(
            as_paths(path),
            delimiter=delimiter,
            skip_rows=skip_rows,
            names=names,
            types=types,
            quoted=quoted,
            encoding=encoding,
            max_record_bytes=max_record_bytes,
            only_new=only_new,
            chunk_bytes=chunk_bytes,
        )
    )


def read_parquet(
    path: Paths, *, columns: Sequence[str] | None = None, only_new: bool = False, chunk_bytes: int | None = None
) -> Pipe:
    """A record for each row. With `columns`, the others are neither fetched nor decoded."""
    return Pipe(Parquet(as_paths(path), columns=columns, only_new=only_new, chunk_bytes=chunk_bytes))


def read_text(
    path: Paths,
    *,
    encoding: str = "utf-8",
    max_record_bytes: int = MAX_RECORD_BYTES,
    only_new: bool = False,
    chunk_bytes: int | None = None,
) -> Pipe:
    """A record for each line, blank ones too: the field `text` holds it without its line end."""
    return Pipe(
        Text(
            as_paths(path),
            encoding=encoding,
            max_record_bytes=max_record_bytes,
            only_new=only_new,
            chunk_bytes=chunk_bytes,
        )
    )


def read_files(
    path: Paths, *, max_record_bytes: int = MAX_RECORD_BYTES, only_new: bool = False, chunk_bytes: int | None = None
) -> Pipe:
    """A record for each file: its `path`, and its bytes as `data`."""
    return Pipe(
        WholeFiles(as_paths(path), max_record_bytes=max_record_bytes, only_new=only_new, chunk_bytes=chunk_bytes)
    )


def from_items(items: Iterable[Record] | Blob) -> Pipe:
    """The records of a list, or of a blob that holds one."""
    if isinstance(items, (str, bytes, Mapping)):
        raise TypeError(f"from_items takes a list of records, not one {type(items).__name__}")
    return Pipe(Items(items if isinstance(items, Blob) else list(items)))


def from_dataset(dataset: Any) -> Pipe:
    """The samples of a torch-style dataset, indexed or iterable, or of a blob that holds one."""
    return Pipe(TorchStyle(dataset))


def from_chunks(
    list_fn: Callable[..., Iterable[Any]],
    read_fn: Callable[..., Any],
    *,
    args: Mapping[str, Any] | None = None,
    only_new: bool = False,
) -> Pipe:
    """A source of your own. `list_fn()` names the chunks, once; `read_fn(chunk)` gives one's dicts, or an Arrow table.

    `args` goes to both functions, with each `Blob` and `Conn` replaced by its value.
    """
    if not (callable(list_fn) and callable(read_fn)):
        raise TypeError("from_chunks takes two functions: one that lists the chunks, and one that reads a chunk")
    return Pipe(Custom(list_fn, read_fn, args=dict(args or {}), only_new=only_new))


def mix(pipes: Sequence[Pipe], *, weights: Sequence[float] | None = None, until: str = "all") -> Pipe:
    """The records of several pipes, drawn at random by weight until "all" of them, or the "first", have run out."""
    return Pipe(Mix(pipes, weights=weights, until=until))
