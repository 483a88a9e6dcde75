"""Records that leave their worker for another flow, in plain values that keep their places."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from dataclasses import astuple
from operator import itemgetter
from typing import Any

from airflow_pipeplugin.data.block import Block, Place, Rejected

Parcel = dict[str, Any]


def pin(block: Block) -> tuple[list[str], list[int]]:
    """The files that a block's records come from, and each record's place as one number."""
    places = list(map(block.locate, block.origins))
    files = {file: number for number, file in enumerate(dict.fromkeys(map(itemgetter(0), places)))}
    count = len(files)
    return list(files), [line * count + files[file] for file, line in places]


def unpin(files: Sequence[str], place: int) -> Place:
    line, number = divmod(place, len(files))
    return Place(files[number], line)


def wrap(block: Block) -> Parcel:
    files, places = pin(block)
    bad = list(map(astuple, block.bad))
    return {"data": block.data, "files": files, "places": array("q", places).tobytes(), "bad": bad}


def pins_of(parcel: Parcel) -> tuple[list[str], Sequence[int]]:
    return parcel["files"], array("q", parcel["places"])


def unwrap(parcel: Parcel) -> Block:
    files, places = pins_of(parcel)
    bad = [Rejected(*fields) for fields in parcel["bad"]]
    return Block(parcel["data"], range(len(places)), lambda index: unpin(files, places[index]), bad)


class Carried:
    """Reads the chunks that the parent has put together from parcels. They carry their records."""

    def read(self, chunk: Block) -> Block:
        return chunk

    def describe(self, chunk: Block) -> str:
        return f"{len(chunk)} records"
