"""Records that leave their worker for another flow, in plain values that keep their places."""

from __future__ import annotations

from array import array
from dataclasses import astuple
from typing import Any

from airflow_pipeplugin.data.block import Block, Place, Rejected
from airflow_pipeplugin.data.engine.work import Finish

Parcel = dict[str, Any]


def wrap(block: Block) -> Parcel:
    places = list(map(block.locate, block.origins))
    files = {file: number for number, file in enumerate(dict.fromkeys(place.file for place in places))}
    return {
        "data": block.data,
        "files": list(files),
        "places": array("q", [value for file, line in places for value in (files[file], line)]).tobytes(),
        "bad": list(map(astuple, block.bad)),
    }


def unwrap(parcel: Parcel) -> Block:
    files, places = parcel["files"], array("q", parcel["places"])
    return Block(
        parcel["data"],
        range(len(parcel["data"])),
        lambda index: Place(files[places[2 * index]], places[2 * index + 1]),
        [Rejected(*bad) for bad in parcel["bad"]],
    )


SENDING = Finish(wrap)


class Carried:
    """Reads the chunks that the parent has put together from parcels. They carry their records."""

    def read(self, chunk: Block) -> Block:
        return chunk

    def describe(self, chunk: Block) -> str:
        return f"{chunk.place(0)} and {len(chunk) - 1} more records" if len(chunk) else "an empty chunk"
