"""Records that leave their worker for another flow, in plain values that keep their places."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from dataclasses import astuple
from operator import itemgetter
from typing import Any

import msgspec

from airflow_pipeplugin.data.block import Block, Place, Rejected
from airflow_pipeplugin.data.stages.rows import ByIndex

Parcel = dict[str, Any]


class Pins(msgspec.Struct):
    """Locates records from the files that they come from, and each one's place as one number."""

    files: list[str]
    places: Sequence[int]

    def __call__(self, origin: int) -> Place:
        return unpin(self.files, self.places[origin])


def pin(block: Block) -> Pins:
    """For a block's records, in order. Where they are pinned already, no `Place` is made for each."""
    locate, origins = block.locate, block.origins
    if isinstance(locate, ByIndex) and min(origins, default=0) >= 0:
        origins = _at(locate.origins, origins)
        locate = locate.locate
    if isinstance(locate, Pins):
        return Pins(locate.files, _at(locate.places, origins))
    places = list(map(locate, origins))
    files = {file: number for number, file in enumerate(dict.fromkeys(map(itemgetter(0), places)))}
    count = len(files)
    return Pins(list(files), [line * count + files[file] for file, line in places])


def join_pins(files_of: Sequence[list[str]], places: Sequence[int]) -> Pins:
    """For records of several parcels, given the files of each record's parcel."""
    joined: list[str] = []
    starts = {}
    for key, files in dict(zip(map(id, files_of), files_of, strict=True)).items():
        starts[key] = len(joined)
        joined += files
    count = len(joined)
    pairs = zip(map(divmod, places, map(len, files_of)), map(starts.__getitem__, map(id, files_of)), strict=True)
    return Pins(joined, array("q", [line * count + start + file for (line, file), start in pairs]))


def _at(numbers: Sequence[int], indexes: Sequence[int]) -> Sequence[int]:
    return numbers[: len(indexes)] if indexes == range(len(indexes)) else [numbers[index] for index in indexes]


def unpin(files: Sequence[str], place: int) -> Place:
    line, number = divmod(place, len(files))
    return Place(files[number], line)


def wrap(block: Block) -> Parcel:
    pins = pin(block)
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
