"""Which files make up the current version of a dataset's folder."""

import re
from typing import Any

import msgspec

from airflow_pipeplugin.state.log import Log
from airflow_pipeplugin.state.storage import Storage

FOLDER = ".pipeplugin"  # other readers pass over a hidden folder
VERSION = 1


class DatasetError(RuntimeError):
    """A dataset's folder does not hold what it should."""


class Section(msgspec.Struct, frozen=True):
    """What one run put in the folder."""

    id: str
    run: str
    slot: int  # its place among the sections, which starts its files' names
    records: int
    rejected: int
    files: list[str]
    schema: bytes | None = None  # the one that it was published in, once its files have been rewritten in a wider one


class Manifest(msgspec.Struct, frozen=True):
    version: int
    format: str
    schema: bytes
    sections: list[Section]

    def encode(self) -> list[bytes]:
        return [msgspec.json.format(msgspec.json.encode(self)), b"\n"]

    def files(self) -> list[str]:
        return [name for section in self.sections for name in section.files]

    def rejected_files(self) -> list[str]:
        return [rejected_file(section.id) for section in self.sections if section.rejected]


def rejected_file(section_id: str) -> str:
    return f"{FOLDER}/rejected-{section_id}"


def head_log(folder: Storage) -> Log:
    return Log(folder / FOLDER / "head")


def is_part(name: str) -> bool:
    """Whether a file, in whatever folder, is named as we name data files."""
    return bool(re.search(r"(^|/)part-\d+-\d+-[0-9a-f]{8}\.[^/]+$", name))


def identity(name: str) -> str:
    """What stays of a file's name when it is rewritten in a wider schema."""
    return name.partition(".")[0]


def current_files(folder: Storage) -> list[str] | None:
    """The files of one whole version, in order; None if we never began to publish here."""
    last, manifest = read_head(folder)
    if last and manifest is None:
        raise DatasetError(f"The dataset in {folder.url} is not complete yet. Let the task that writes it finish.")
    return manifest.files() if manifest else None


def read_head(folder: Storage) -> tuple[int, Manifest | None]:
    """The number of the log's last entry, and the newest manifest."""
    log, missing = head_log(folder), None
    while True:
        numbers = log.numbers()
        last = max(numbers, default=0)
        entries = (log.read(number) for number in reversed(numbers))
        name = next((entry["manifest"] for entry in entries if "manifest" in entry), None)
        if name is None:
            return last, None
        if name == missing:
            raise _damaged(folder, f"{name} is missing")
        try:
            return last, _decode(folder, folder.read(name))
        except FileNotFoundError:
            missing = name  # as happens when a newer version has just replaced it


def _decode(folder: Storage, data: bytes) -> Manifest:
    try:
        fields = msgspec.json.decode(data, type=dict[str, Any])
        if fields.get("version", VERSION) != VERSION:
            raise DatasetError(
                f"The dataset in {folder.url} has format version {fields['version']}, and this release reads "
                f"version {VERSION}. Upgrade airflow-pipeplugin."
            )
        return msgspec.convert(fields, Manifest)
    except msgspec.DecodeError as error:
        raise _damaged(folder, str(error)) from None


def _damaged(folder: Storage, cause: str) -> DatasetError:
    return DatasetError(
        f"The manifest of the dataset in {folder.url} is damaged: {cause}. Restore its {FOLDER} folder from a backup, "
        "or write the dataset to an empty folder."
    )
