"""From the paths that a user gave to the files that they stand for."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any

from airflow_pipeplugin.data.dataset import Dataset
from airflow_pipeplugin.data.references import Blob
from airflow_pipeplugin.data.sinks import manifest
from airflow_pipeplugin.data.sources.file import File
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.state.storage import WILDCARD, FileInfo, Storage

log = logging.getLogger(__name__)

# What Spark, Hadoop and archivers leave beside the data. Other names with an underscore, like __init__.py, are data.
NOT_DATA = {"_SUCCESS", "_metadata", "_common_metadata", "_temporary", "__MACOSX", "Thumbs.db"}

Group = tuple[str, list[File]]  # files that keep their order, and the path by which they are sorted among others


def as_paths(given: Any) -> tuple[Any, ...]:
    """A source's argument as a tuple of strings, blobs and datasets."""
    if isinstance(given, Set):  # its order differs from one process to the next
        given = sorted(given, key=str)
    single = isinstance(given, str | bytes | Dataset) or not isinstance(given, Iterable)
    paths = tuple(os.fspath(path) if isinstance(path, os.PathLike) else path for path in ([given] if single else given))
    for path in paths:
        if not isinstance(path, str | Blob | Dataset):
            raise TypeError(f"a path is a string, a Path, a Blob, a Dataset or a list of them, not {path!r:.80}")
    if not paths:
        raise ValueError("the list of paths is empty")
    return paths


def find_files(paths: Sequence[Any], setting: Setting, suffixes: Sequence[str], *, may_be_empty: bool) -> list[File]:
    """Each file once, sorted by path. Datasets keep their places in the list, since their paths are not the user's."""
    files: list[File] = []
    groups: list[Group] = []
    folders: dict[str, Storage] = {}
    for path in [*_resolve(paths, setting), None]:
        if isinstance(path, str):
            groups += _expand(path, folders, suffixes, may_be_empty)
            continue
        files += (file for _, group in sorted(groups, key=lambda group: group[0]) for file in group)
        files += [] if path is None else _parts(path.storage, path.names())
        groups = []
    return list({file.path: file for file in files}.values())


def _resolve(paths: Sequence[Any], setting: Setting) -> Iterator[str | Dataset]:
    """Only what the user wrote is a template. A path that a blob holds is data."""
    for given in paths:
        value = setting.render(given) if isinstance(given, str) else setting.resolve(given)
        for path in value if isinstance(value, list | tuple) else [value]:
            if not isinstance(path, str | os.PathLike | Dataset):
                raise TypeError(f"{given} must hold a path, a Dataset or a list of them, not {path!r:.80}")
            if path == "":
                raise ValueError(f"the path {given!r} is empty")
            yield path if isinstance(path, Dataset) else os.fspath(path)


def _expand(path: str, folders: dict[str, Storage], suffixes: Sequence[str], may_be_empty: bool) -> list[Group]:
    parent, slash, name = path.rpartition("/")
    if "*" not in path and name not in ("", ".", "..", "~") and not parent.endswith(":/"):
        if (folder := folders.get(parent + slash)) is None:
            folder = folders[parent + slash] = Storage.at(parent + slash)
        try:
            return _singly(folder, [folder.stat(name)])
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            pass
    if (cut := _start_of_pattern(path)) is not None:
        return _glob(Storage.at(path[:cut]), path[cut:], suffixes)
    folder = Storage.at(path)
    if (groups := _folder(folder, suffixes)) or (may_be_empty and folder.exists("")):
        return groups
    problem = "holds no files" if folder.exists("") else "does not exist"
    raise FileNotFoundError(f"{folder.url} {problem}. Check the path, or wait for the input with a sensor")


def _start_of_pattern(path: str) -> int | None:
    """A folder that exists is taken as it is, even if it has brackets in its name."""
    start = 0
    for part in path.split("/"):
        end = start + len(part)
        if "*" in part or (WILDCARD.search(part) and not Storage.at(path[:end]).exists("")):
            return start
        start = end + 1
    return None


def _glob(root: Storage, pattern: str, suffixes: Sequence[str]) -> list[Group]:
    """The files that match, and the data in the folders that do. One with an extension, like *.csv, means files."""
    parts = pattern.rstrip("/").split("/")
    found = [] if pattern.endswith("/") else root.glob(pattern)
    groups = _singly(root, [info for info in found if NOT_DATA.isdisjoint(info.name.split("/"))])
    if "**" not in parts and not (groups and "." in parts[-1]):
        names = {"/".join(info.name.split("/")[: len(parts)]) for info in root.glob(f"{pattern}/**")}
        names -= {info.name for info in found}
        groups += [group for name in names if _is_data(name) for group in _folder(root / name, suffixes)]
    if not groups:
        raise FileNotFoundError(f"no file matches {pattern} in {root.url}. Check the pattern, or wait with a sensor")
    return groups


def _folder(folder: Storage, suffixes: Sequence[str]) -> list[Group]:
    """The data files at any depth. Of a dataset that we published, they are the parts of its current version."""
    found = folder.walk()
    marker = f"/{manifest.FOLDER}/"
    roots = {f"/{info.name}".partition(marker)[0] for info in found if marker in f"/{info.name}"}
    datasets = {
        root: parts
        for root in roots
        if _is_data(root)
        and (parts := _published(folder / root[1:] if root else folder)) is not None
        and all(_has_suffix(part.name, suffixes) for part in parts)
    }
    inside = tuple(f"{root}/" for root in datasets)
    loose = [info for info in found if _is_data(info.name) and not f"/{info.name}".startswith(inside)]
    groups = [(f"{folder.url.removesuffix('/')}{root}/", parts) for root, parts in datasets.items()]
    return groups + _singly(folder, _of_format(folder, loose, suffixes, fall_back=not datasets))


def _is_data(name: str) -> bool:
    return not any(part.startswith(".") or part in NOT_DATA for part in name.split("/"))


def _has_suffix(name: str, suffixes: Sequence[str]) -> bool:
    return not suffixes or any(suffix in suffixes for suffix in name.rpartition("/")[2].lower().split(".")[1:])


def _of_format(folder: Storage, found: list[FileInfo], suffixes: Sequence[str], fall_back: bool) -> list[FileInfo]:
    """A README beside the data is not data. Where no name shows the format, as with part-00000, all files count."""
    fitting = [info for info in found if _has_suffix(info.name, suffixes)]
    if fall_back and not fitting:
        return found
    if others := sorted(set(found) - set(fitting)):
        log.warning(
            "Leaving out %d files of %s that are not .%s, such as %s",
            len(others),
            folder.url,
            suffixes[0],
            others[0].name,
        )
    return fitting


def _published(folder: Storage) -> list[File] | None:
    """A part vanishes only when a newer version has been published, so then that version is read."""
    names = manifest.current_files(folder)
    while names is not None:
        try:
            return _parts(folder, names)
        except FileNotFoundError:
            if names == (names := manifest.current_files(folder)):
                raise
    return None


def _parts(folder: Storage, names: Sequence[str]) -> list[File]:
    found = {info.name: info for info in folder.walk(recursive=any("/" in name for name in names))}
    if missing := [name for name in names if name not in found]:
        raise FileNotFoundError(f"{missing[0]} of the dataset in {folder.url} has vanished. Write the dataset again")
    return [File(folder, name, found[name].size, found[name].version, manifest.identity(name)) for name in names]


def _singly(folder: Storage, found: Sequence[FileInfo]) -> list[Group]:
    files = (File(folder, info.name, info.size, info.version) for info in found)
    return [(file.path, [file]) for file in files]
