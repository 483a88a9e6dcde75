"""From the paths that a user gave to the files that they stand for."""

import os
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec.structs import replace

from airflow_pipeplugin.data.dataset import Dataset
from airflow_pipeplugin.data.references import Blob
from airflow_pipeplugin.data.sinks.manifest import is_part
from airflow_pipeplugin.data.sources.file import File
from airflow_pipeplugin.data.sources.folders import Group, data_in, is_data, is_marker, parts_of, singly
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.state.storage import WILDCARD, Storage


def as_paths(given: Any) -> tuple[Any, ...]:
    """A source's argument as a tuple of strings, blobs and datasets."""
    if hasattr(given, "iter_references"):
        raise TypeError("an XComArg is no path; use a template with ti.xcom_pull(...), or a Blob that inputs= supplies")
    if isinstance(given, Set):  # its order differs from one process to the next
        given = sorted(given, key=str)
    single = isinstance(given, (str, bytes, Dataset)) or not isinstance(given, Iterable)
    paths = tuple(os.fspath(path) if isinstance(path, os.PathLike) else path for path in ([given] if single else given))
    for path in paths:
        if not isinstance(path, (str, Blob, Dataset)):
            raise TypeError(f"a path is a string, a Path, a Blob, a Dataset or a list of them, not {path!r:.80}")
    if not paths:
        raise ValueError("the list of paths is empty")
    return paths


def find_files(paths: Sequence[Any], setting: Setting, suffixes: Sequence[str], *, may_be_empty: bool) -> list[File]:
    """Each file once, sorted by path. Datasets keep their places in the list, since their paths are not the user's."""
    files: list[File] = []
    finder = _Finder(suffixes, may_be_empty, setting.sink_url)
    for are_datasets, run in groupby(_resolve(paths, setting), lambda path: isinstance(path, Dataset)):
        if are_datasets:
            files += (part for dataset in run for part in _parts_as_published(dataset))
        else:
            groups = sorted((group for path in run for group in finder.find(path)), key=itemgetter(0))
            files += (file for _, group in groups for file in group)
    return list({file.path: file for file in files}.values())


def _parts_as_published(dataset: Dataset) -> list[File]:
    parts, schema = parts_of(dataset.storage, dataset.names()), dataset.schema_before_widening()
    return [replace(part, schema=schema) for part in parts]


def _resolve(paths: Sequence[Any], setting: Setting) -> Iterator[Any]:
    """Strings and datasets. Only what the user wrote is a template. A path that a blob holds is data."""
    for given in paths:
        value = setting.render(given) if isinstance(given, str) else setting.resolve(given)
        for path in value if isinstance(value, (list, tuple)) else [value]:
            if not isinstance(path, (str, os.PathLike, Dataset)):
                raise TypeError(f"{given} must hold a path, a Dataset or a list of them, not {path!r:.80}")
            if path == "":
                raise ValueError(f"the path {given!r} is empty")
            yield path if isinstance(path, Dataset) else os.fspath(path)


def _remedy(missing: str) -> str:
    if "{{" in missing:
        return "Only a run fills in a template: use pipe.run() or ctx.feed(), or write the path out"
    return "Check the path, or wait for the input with a sensor"


class _Finder:
    def __init__(self, suffixes: Sequence[str], may_be_empty: bool, sink_url: str | None) -> None:
        self.suffixes, self.may_be_empty, self.sink_url = suffixes, may_be_empty, sink_url
        self.storage_at = cache(Storage.at)  # a long list of files has few folders

    def find(self, path: str) -> list[Group]:
        if groups := self._file(path):
            return groups
        if (cut := _start_of_pattern(path)) is not None:
            return self._glob(Storage.at(path[:cut]), path[cut:])
        folder = Storage.at(path)
        groups = self._without_own_output(folder, data_in(folder, self.suffixes))
        if groups or (self.may_be_empty and folder.exists("")):
            return groups
        problem = "holds no files with data" if folder.exists("") else "does not exist"
        raise FileNotFoundError(f"{folder.url} {problem}. {_remedy(path)}")

    def _file(self, path: str) -> list[Group]:
        parent, slash, name = path.rpartition("/")
        if "*" in path or name in ("", ".", "..", "~") or parent.endswith(":/"):
            return []
        folder = self.storage_at(parent + slash)
        try:
            info = folder.stat(name)
        except FileNotFoundError, IsADirectoryError, NotADirectoryError:
            return []
        if folder.local_path and not info.size and not os.path.isfile(f"{folder.local_path}/{name}"):
            raise ValueError(f"{path} is a pipe or a device, which a retry could not read again. Save it to a file")
        return singly(folder, [info])

    def _glob(self, root: Storage, pattern: str) -> list[Group]:
        """The files that match, and the data in the folders that do."""
        parts = pattern.rstrip("/").split("/")
        found = [] if pattern.endswith("/") else root.glob(pattern)
        groups = singly(root, [info for info in found if not is_marker(info.name)])
        if "**" not in parts:
            names = {"/".join(info.name.split("/")[: len(parts)]) for info in root.glob(f"{pattern}/**")}
            names -= {info.name for info in found}
            groups += [group for name in filter(is_data, names) for group in data_in(root / name, self.suffixes)]
        if not (groups := self._without_own_output(root, groups)):
            raise FileNotFoundError(f"no file matches {pattern} in {root.url}. {_remedy(root.url + pattern)}")
        return groups

    def _without_own_output(self, searched: Storage, groups: list[Group]) -> list[Group]:
        """A pipe that writes somewhere below its input would otherwise read its last output too."""
        if self.sink_url in (None, searched.url):
            return groups
        return [(key, files) for key, files in groups if not any(map(self._is_own, files))]

    def _is_own(self, file: File) -> bool:
        return file.path.rpartition("/")[0] == self.sink_url and is_part(file.name)


def _start_of_pattern(path: str) -> int | None:
    """A folder that exists is taken as it is, even if it has brackets in its name."""
    start = 0
    for part in path.split("/"):
        end = start + len(part)
        if "*" in part or (WILDCARD.search(part) and not Storage.at(path[:end]).exists("")):
            return start
        start = end + 1
    return None
