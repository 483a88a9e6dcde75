"""What a unit leaves when it finishes: its files, and the JSON result that names them.

A result has `blobs` (for each name: `file`, `digest` and, for a number or a dataset, `preview`), `handover` (the same
for what the next epoch or phase needs), `keeps` (the files and folders that must stay) and `fingerprint`.
"""

import math
import re
import sys
from typing import Any, NamedTuple

import xxhash

from airflow_pipeplugin.data.dataset import Dataset, datasets_relative_to
from airflow_pipeplugin.runtime.folders import Folders
from airflow_pipeplugin.runtime.workspace import Result, RunFolder, Unit, safe_name
from airflow_pipeplugin.state import codec
from airflow_pipeplugin.state.journal import Journal
from airflow_pipeplugin.state.storage import Bytes, Storage

_OUR_FILES = re.compile(r"(phases/[^/]+/)?(blobs|files|parts|scratch)/")


class Done(NamedTuple):
    blobs: dict[str, Any]
    handover: Any = None  # for the next epoch or phase
    facts: dict[str, Any] | None = None  # go into the result as they are


def encode_blob(value: Any, name: str, allow_pickle: bool) -> tuple[list[Bytes], str]:
    """The pieces of a blob's file, and its digest."""
    pieces = codec.encode_pieces(value, name=name, allow_pickle=allow_pickle)
    digest = xxhash.xxh3_128()
    for piece in pieces:
        digest.update(piece)
    return pieces, digest.hexdigest()


class Outputs:
    """Writes each file under the attempt's generation, so that no attempt ever replaces another's."""

    def __init__(
        self,
        home: RunFolder,
        unit: Unit,
        generation: int,
        folders: Folders,
        *,
        allow_pickle: bool,
        node: Storage | None,
    ) -> None:
        """Datasets in the `node`'s own workspace are copied out of it."""
        self.home, self.storage, self.generation = home, home.unit(unit), generation
        self.folders, self.allow_pickle, self.node = folders, allow_pickle, node
        self.keeps: set[str] = set()

    def write(self, name: str, value: Any) -> dict[str, Any]:
        self.folders.needed = set()
        with datasets_relative_to(self.home.workspace, self._keep_dataset):
            pieces, digest = encode_blob(self.folders.storable(value), name, self.allow_pickle)
            preview = self._preview(value)
        file = f"blobs/{self.generation}/{safe_name(name)}"
        self.storage.write(file, pieces)
        self.keeps |= {file, *self.folders.needed}
        return {"file": file, "digest": digest, **preview}

    def _keep_dataset(self, dataset: Dataset) -> Dataset:
        if self.node and _within(dataset, self.node):
            dataset = dataset.copy_to(self._copy_of(dataset))
        if folder := _within(dataset, self.storage):
            self.keeps.add(f"{folder}/")
        return dataset

    def _copy_of(self, dataset: Dataset) -> Storage:
        return self.storage / f"parts/{self.generation}-{dataset.version}"

    def _preview(self, value: Any) -> dict[str, Any]:
        """What can be shown without decoding. It is `whole` if it is the very value."""
        if isinstance(value, Dataset):
            url = value.url
            if self.node and _within(value, self.node):
                url = self._copy_of(value).url
            return {"dataset": url.removeprefix(self.home.workspace.url + "/")}
        whole = value is None or type(value) in (bool, int, float)
        if not whole and type(value).__module__ in ("numpy", "torch") and getattr(value, "shape", None) == ():
            value = value.item()
        is_number = (type(value) is float and math.isfinite(value)) or (
            type(value) is int and abs(value) <= sys.maxsize
        )
        return {"preview": value, "whole": whole} if is_number or type(value) is bool else {}


def tidy(folder: RunFolder, home: RunFolder, unit: Unit, results: dict[Unit, Result]) -> None:
    """Delete the files of a finished unit, and of its earlier phases, that its result does not name."""
    storage, keeps = home.unit(unit), set(results[unit]["keeps"])
    folders = tuple(name for name in keeps if name.endswith("/"))
    names = [file.name for file in storage.walk() if _OUR_FILES.match(file.name)]
    if storage.local_path:  # a kill may have left half-written files, which are hidden
        written = ["parts", *(f"{top}/{name}" for top in ("blobs", "files") for name in storage.list(top))]
        names += [f"{inner}/{name}" for inner in written for name in (storage / inner).unfinished()]
    unneeded = [name for name in names if name not in keeps and not name.startswith(folders)]
    # If the results still stand after the listing, none of those files is a newer attempt's.
    if unneeded and all(Journal.read_result(folder.unit(each)) == result for each, result in results.items()):
        storage.delete(*unneeded)


def _within(dataset: Dataset, storage: Storage) -> str | None:
    return dataset.url.removeprefix(storage.url + "/") if dataset.url.startswith(storage.url + "/") else None
