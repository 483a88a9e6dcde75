"""What a pipe wrote."""

from __future__ import annotations  # or `inspect.signature` fails on the names that only type checkers import

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from airflow_pipeplugin.data.block import Record, Rejected
from airflow_pipeplugin.data.sinks.base import Format, load_format
from airflow_pipeplugin.data.sinks.manifest import DatasetError, Manifest, Section, read_head, rejected_file
from airflow_pipeplugin.state import codec
from airflow_pipeplugin.state.storage import Storage

if TYPE_CHECKING:
    import pyarrow as pa

Fetch = Callable[["Dataset"], "Dataset"]


@dataclass(frozen=True)
class Dataset:
    """The records that one run of a task published in the folder `url`.

    It never shows other records: once a later run has replaced them, reading raises `DatasetError`.
    """

    url: str
    version: str
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Record]:
        with self._reading() as (file_format, names, schema):
            yield from file_format.records(self.storage, names, schema)

    def to_arrow(self) -> pa.Table:
        with self._reading() as (file_format, names, schema):
            return file_format.table(self.storage, names, schema)

    @property
    def schema(self) -> pa.Schema:
        with self._reading() as (file_format, names, schema):
            return file_format.schema_of(self.storage, names, schema)

    @property
    def files(self) -> list[str]:
        """The paths or URLs of the data files, in order."""
        storage = self.storage
        return [(storage / name).url for name in self.names()]

    @property
    def rejected(self) -> list[Rejected]:
        """What `skip_errors` left out, in order."""
        return list(self.iter_rejected())

    def iter_rejected(self) -> Iterator[Rejected]:
        if self._find()[1].rejected:
            with self.storage.open(rejected_file(self.version)) as file:
                yield from (Rejected(**json.loads(line)) for line in file)

    @property
    def storage(self) -> Storage:
        return Storage.at(self.url)

    def names(self) -> list[str]:
        """The data files within `storage`."""
        return self._find()[1].files

    def schema_before_widening(self) -> bytes | None:
        """As it is stored. None unless a later run has rewritten the files in a wider one."""
        return self._find()[1].schema

    def copy_to(self, folder: Storage) -> Dataset:
        """The same dataset in a new folder."""
        storage = self.storage
        for file in reversed(storage.walk()):  # the log comes last
            storage.copy_to(file.name, folder, file.name)
        return replace(self, url=folder.url)

    def _find(self) -> tuple[Manifest, Section]:
        _, manifest = read_head(self.storage)
        if manifest is None:
            raise DatasetError(f"The dataset in {self.url} has been deleted. Run the task that wrote it again.")
        for section in manifest.sections:
            if section.id == self.version:
                return manifest, section
        raise DatasetError(
            f"The dataset in {self.url} has been replaced by a later run. Read the folder by its path to get the "
            "current version, or give each run a path of its own, such as one with {{ run_id }}."
        )

    @contextmanager
    def _reading(self) -> Iterator[tuple[Format, list[str], bytes]]:
        manifest, section = self._find()
        schema = manifest.schema if section.schema is None else section.schema
        try:
            yield load_format(manifest.format), section.files if self.count else [], schema
        except FileNotFoundError:
            self._find()  # names the cause, if that is a later run
            raise


_workspace: ContextVar[tuple[Storage, Fetch | None] | None] = ContextVar("workspace", default=None)


@contextmanager
def datasets_relative_to(workspace: Storage, fetch: Fetch | None = None) -> Iterator[None]:
    """Store datasets inside the workspace by relative path, so that it can be moved.

    Each dataset goes through `fetch` before it is stored, which may exchange it for a copy.
    """
    token = _workspace.set((workspace, fetch))
    try:
        yield
    finally:
        _workspace.reset(token)


def _reduce(dataset: Dataset) -> tuple[str, bool, str, int]:
    url = dataset.url
    if within := _workspace.get():
        workspace, fetch = within
        dataset = fetch(dataset) if fetch else dataset
        url = dataset.url.removeprefix(workspace.url.rstrip("/") + "/")
    return url, url != dataset.url, dataset.version, dataset.count


def _rebuild(fields: tuple[str, bool, str, int]) -> Dataset:
    url, relative, version, count = fields
    if relative:
        within = _workspace.get()
        if within is None:
            raise DatasetError(f"The dataset {url} lies in a workspace. Open it through its run, with open_run().")
        url = (within[0] / url).url
    return Dataset(url, version, count)


codec.register(Dataset, _reduce, _rebuild, tag="Dataset", immutable=True)
