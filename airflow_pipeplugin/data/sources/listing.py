"""The frozen list of a source's files, as it is stored."""

import os.path
import zlib
from collections import defaultdict
from operator import attrgetter

import msgspec

from airflow_pipeplugin.collector import collector_paused
from airflow_pipeplugin.data.sources.file import File
from airflow_pipeplugin.state.storage import Storage

FEW_FILES = 8  # asking for this many one by one is cheaper than listing their folder

_rest = attrgetter("size", "version", "touched", "digest", "alias", "schema", "layout")


def pack(files: list[File], chunk_bytes: int) -> bytes:
    """As one run of bytes, the listing costs later commits nothing to compare, however long it is."""
    folders: dict[str, int] = {}
    rows = [(folders.setdefault(file.folder.url, len(folders)), os.fsencode(file.name), *_rest(file)) for file in files]
    return zlib.compress(msgspec.msgpack.encode((chunk_bytes, list(map(os.fsencode, folders)), rows)), 1)


@collector_paused()
def unpack(listing: bytes) -> tuple[list[File], int]:
    chunk_bytes, urls, rows = msgspec.msgpack.decode(zlib.decompress(listing))
    folders = [Storage.at(os.fsdecode(url)) for url in urls]
    return [File(folders[folder], os.fsdecode(name), *rest) for folder, name, *rest in rows], chunk_bytes


def check_unchanged(files: list[File]) -> None:
    by_folder = defaultdict(list)
    for file in files:
        by_folder[file.folder.url].append(file)
    for group in by_folder.values():
        folder = group[0].folder
        if folder.local_path or len(group) <= FEW_FILES:
            for file in group:
                file.check()
        else:
            common = os.path.commonpath([os.path.dirname(file.name) for file in group])
            found = {info.name: info for info in folder.walk(common)}
            for file in group:
                file.compare(found.get(file.name))
