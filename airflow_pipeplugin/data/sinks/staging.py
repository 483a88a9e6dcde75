"""Parts that wait in the workspace. Each holds one encoded block, then its records' origins unless they count up."""

import os
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from airflow_pipeplugin.data.block import Block, Place
from airflow_pipeplugin.data.sinks.base import Encoded
from airflow_pipeplugin.data.stream import InputChangedError
from airflow_pipeplugin.state.storage import Storage

FILE_BYTES = 64 << 20

PartFields = tuple[str, int, int, int, int, bool, bytes]  # a journal stores plain tuples
Locate = Callable[[int, int], Place]  # from a part's index and a record's origin


class Part(NamedTuple):
    name: str
    records: int
    size: int  # of the encoded block
    checksum: int
    layout: int
    tiny: bool
    held: bytes = b""  # its content, if that travels in the task's commits instead of a file


class Pocket:
    """Room for one worker's smallest parts. On an object store, a file each would take most of a small job's time."""

    LARGEST_PART = 8 << 10

    def __init__(self, room: int = 1 << 20) -> None:
        self._room = room

    def takes(self, size: int) -> bool:
        if size > min(self._room, self.LARGEST_PART):
            return False
        self._room -= size
        return True


def stage(encoded: Encoded, block: Block, folder: Storage, generation: int, pocket: Pocket | None) -> PartFields:
    data, layout, tiny = encoded
    name = f"{generation}-{os.urandom(8).hex()}.part"
    origins = b"" if block.origins == range(len(block)) else array("q", block.origins).tobytes()
    held = data + origins if pocket and pocket.takes(len(data) + len(origins)) else b""
    if not held:
        folder.write(name, [data, origins], durable=False)  # until a commit names it
    return name, len(block), len(data), xxh3_64_intdigest(data), layout, tiny, held


@dataclass(frozen=True)
class Staged:
    """All the parts of a task, in order."""

    folder: Storage
    parts: list[Part]
    locate: Locate | None

    def read(self, index: int) -> bytes:
        part = self.parts[index]
        try:
            data = part.held[: part.size] or self.folder.read(part.name, 0, part.size)
        except FileNotFoundError:
            raise InputChangedError(f"the staged part {part.name} is missing from {self.folder.url}") from None
        if xxh3_64_intdigest(data) != part.checksum:
            raise InputChangedError(f"the staged part {part.name} in {self.folder.url} is damaged")
        return data

    def place(self, index: int, row: int) -> Place | str:
        """Where a record of a part came from."""
        if self.locate is None:
            return f"record {sum(part.records for part in self.parts[:index]) + row + 1} of the output"
        part = self.parts[index]
        origins = array("q", part.held[part.size :] if part.held else self.folder.read(part.name, part.size))
        return self.locate(index, origins[row] if origins else row)

    def groups(self) -> list[range]:
        """The parts of each file."""
        filling = Filling()
        return [group for group in (*map(filling.add, self.parts), filling.rest) if group]


class Filling:
    """Deals parts into files. No border depends on later parts, so files can be written ahead."""

    def __init__(self) -> None:
        self.rest = range(0)  # the parts after the last full file
        self._size = 0

    def add(self, part: Part) -> range | None:
        """The parts of the file that this one fills, if it does."""
        self.rest, self._size = range(self.rest.start, self.rest.stop + 1), self._size + part.size
        if self._size < FILE_BYTES:
            return None
        full, self.rest, self._size = self.rest, range(self.rest.stop, self.rest.stop), 0
        return full
