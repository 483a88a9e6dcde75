"""Which files of a folder are its data."""

import logging
import re
from collections.abc import Sequence

from airflow_pipeplugin.data.block import RecordError
from airflow_pipeplugin.data.sinks import manifest
from airflow_pipeplugin.data.sources.decoding import COMPRESSIONS
from airflow_pipeplugin.data.sources.file import File
from airflow_pipeplugin.state.storage import FileInfo, Storage

log = logging.getLogger(__name__)

# What Spark, Hadoop and archivers leave beside the data. Other names with an underscore, like __init__.py, are data.
_MARKERS = re.compile(
    r"_(SUCCESS|metadata|common_metadata|temporary|spark_metadata|delta_log|(started|committed)_\d+|_MACOSX)|Thumbs\.db"
)
_ABOUT_THE_DATA = re.compile(r"(?i)(readme|licen[cs]e|copying|notice|notes|changelog|manifest|\w+sums)(\.txt)?")
_NEVER_RECORDS = re.compile(
    r"md|rst|pdf|html|ya?ml|toml|ini|py|sh|ipynb|png|jpe?g|crc|md5|sha\d+|tmp|part|partial|crdownload|lock|bak|.*~"
)
JSONL, CSV, PARQUET = ("jsonl", "ndjson", "jsonlines", "json"), ("csv", "tsv"), ("parquet", "parq", "pq")

Group = tuple[str, list[File]]  # files that keep their order, and the path by which they are sorted among others


def data_in(folder: Storage, suffixes: Sequence[str]) -> list[Group]:
    """The data files at any depth. Of a dataset that we published, they are the parts of its current version."""
    found = folder.walk()
    datasets = {
        root: parts
        for root in _dataset_roots(found)
        if (parts := _published(folder / root.rstrip("/") if root else folder)) is not None
        and all(not suffixes or _extension(part.name) in suffixes for part in parts)
    }
    data, roots = [info for info in found if is_data(info.name)], tuple(datasets)
    _say_left_out(
        folder,
        [info for info in data if info.name.startswith(roots) and not manifest.is_part(info.name)],
        "that are not part of the dataset that was published there",
    )
    loose = [info for info in data if not info.name.startswith(roots)]
    groups = [(f"{folder.url.removesuffix('/')}/{root}", parts) for root, parts in datasets.items()]
    return groups + singly(folder, _of_format(folder, loose, suffixes, bool(datasets)) if suffixes else loose)


def is_data(name: str) -> bool:
    return "/." not in f"/{name}" and not is_marker(name)


def is_marker(name: str) -> bool:
    return any(map(_MARKERS.fullmatch, name.split("/")))


def singly(folder: Storage, found: Sequence[FileInfo]) -> list[Group]:
    files = (File(folder, info.name, info.size, info.version, info.touched) for info in found)
    return [(file.path, [file]) for file in files]


def parts_of(folder: Storage, names: Sequence[str]) -> list[File]:
    found = {info.name: info for info in folder.walk(recursive=False)}
    if missing := [name for name in names if name not in found]:
        raise FileNotFoundError(f"{missing[0]} of the dataset in {folder.url} has vanished. Write the dataset again")
    return [File(folder, name, found[name].size, found[name].version, alias=manifest.identity(name)) for name in names]


def _dataset_roots(found: Sequence[FileInfo]) -> set[str]:
    """Each is empty or ends in a slash."""
    marker = f"{manifest.FOLDER}/"
    roots = {info.name.partition(marker)[0] for info in found if f"/{marker}" in f"/{info.name}"}
    return set(filter(is_data, roots))


def _published(folder: Storage) -> list[File] | None:
    """A part vanishes only when a newer version has been published, so then that version is read."""
    names = manifest.current_files(folder)
    while names is not None:
        try:
            return parts_of(folder, names)
        except FileNotFoundError:
            before, names = names, manifest.current_files(folder)
            if names == before:
                raise
    return None


def _of_format(folder: Storage, found: list[FileInfo], suffixes: Sequence[str], has_dataset: bool) -> list[FileInfo]:
    """Leaves out only what its name shows to be something else. If no name shows the format, any may hide it."""
    others = {info: extension for info in found if (extension := _extension(info.name)) not in suffixes}
    kept = [info for info, extension in others.items() if not _is_beside_the_data(info, extension)]
    if has_dataset or len(others) < len(found):
        if unclear := [info.name for info in kept if others[info] not in ("", *JSONL, *CSV, *PARQUET)]:
            raise RecordError(
                f"{folder.url} holds {unclear[0]} beside its .{suffixes[0]} files, and that may or may not be data. "
                f"Say which files to read: {folder.url}/**/*.{suffixes[0]} for those, or {folder.url}/** for all"
            )
        kept = [info for info in kept if not others[info]]
    left_out = others.keys() - kept
    _say_left_out(folder, sorted(left_out), f"that are not .{suffixes[0]}")
    return [info for info in found if info not in left_out] if left_out else found


def _is_beside_the_data(info: FileInfo, extension: str) -> bool:
    return bool(_NEVER_RECORDS.fullmatch(extension) or _ABOUT_THE_DATA.fullmatch(info.name.rpartition("/")[2]))


def _extension(name: str) -> str:
    """The last one that is neither a compression nor a number or a date, as in events.jsonl.1.gz."""
    endings = reversed(name.rpartition("/")[2].lower().split(".")[1:])
    return next((ending for ending in endings if ending[:1].isalpha() and ending not in COMPRESSIONS), "")


def _say_left_out(folder: Storage, files: Sequence[FileInfo], why: str) -> None:
    if files:
        log.warning("Leaving out %d files of %s %s, such as %s", len(files), folder.url, why, files[0].name)
