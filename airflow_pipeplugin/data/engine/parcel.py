"""Records that leave their worker for another flow, in plain values that keep their places."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from functools import cached_property
from itertools import starmap
from operator import itemgetter
from typing import Any

from airflow_pipeplugin.data.block import Block, Locate, Pins, Place, Rejected
from airflow_pipeplugin.data.stages.rows import ByIndex

Parcel = dict[str, Any]

FEW_FILES = 64  # of a longer list, pins keep only the files that they need


class Gathered:
    """Locates the records of several blocks by their index among them all. They are pinned when one is first needed."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._parts = [(block.origins, block.locate) for block in blocks]  # not the records, which this outlives

    def __call__(self, index: int) -> Place:
        return self.pins(index)

    @cached_property
    def pins(self) -> Pins:
        parts = list(starmap(pin, self._parts))
        files = _numbered(file for part in parts for file in part.files)
        places, count = array("q"), len(files)
        for part in parts:
            numbers, own = [files[file] for file in part.files], len(part.files)
            places.fromlist([place // own * count + numbers[place % own] for place in part.places])
        return Pins(list(files), places)


def pin(origins: Sequence[int], locate: Locate) -> Pins:
    """The places of these origins, in order. Where they are pinned already, no `Place` is made for each."""
    while isinstance(locate, ByIndex) and min(origins, default=0) >= 0:
        origins, locate = _at(locate.origins, origins), locate.locate
    if isinstance(locate, Gathered):
        locate = locate.pins
    if isinstance(locate, Pins) and len(locate.files) <= FEW_FILES:
        return Pins(locate.files, _at(locate.places, origins))
    places = list(map(locate, origins))
    files = _numbered(map(itemgetter(0), places))
    count = len(files)
    return Pins(list(files), [line * count + files[file] for file, line in places])


def _numbered(files: Iterable[str]) -> dict[str, int]:
    return {file: number for number, file in enumerate(dict.fromkeys(files))}


def _at(numbers: Sequence[int], indexes: Sequence[int]) -> Sequence[int]:
    if isinstance(indexes, range):
        return numbers[indexes.start : indexes.stop : indexes.step]
    return [numbers[index] for index in indexes]


def wrap(block: Block) -> Parcel:
    pins = pin(block.origins, block.locate)
    bad = list(map(astuple, block.bad))
    return {"data": block.data, "files": pins.files, "places": array("q", pins.places).tobytes(), "bad": bad}


def unwrap(parcel: Parcel) -> Block:
    pins = Pins(parcel["files"], array("q", parcel["places"]))
    bad = [Rejected(*fields) for fields in parcel["bad"]]
    return Block(parcel["data"], range(len(pins.places)), pins, bad)


class Carried:
    """Reads the chunks that the parent has put together from parcels. They carry their records."""

    def read(self, chunk: Block) -> Block:
        return chunk

    def describe(self, chunk: Block) -> str:
        return f"{len(chunk)} records"
