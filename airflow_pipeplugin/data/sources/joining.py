"""One block from the blocks of several small files."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from airflow_pipeplugin.data.block import Block, Locate, Place


def join(blocks: Sequence[Block]) -> Block:
    """One block of several, whose origins follow each other."""
    if len(blocks) == 1:
        return blocks[0]
    places = _JoinedPlaces()
    joined = Block(_join_data(blocks), origins := list[int](), places)
    base = 0
    for block in blocks:
        places.bases.append(base)
        places.locators.append(block.locate)
        origins.extend(base + origin for origin in block.origins)
        joined.bad.extend(replace(bad, origin=base + bad.origin) for bad in block.bad)
        base += 1 + max([0, *block.origins[-1:], *(bad.origin for bad in block.bad[-1:])])
    return joined


def _join_data(blocks: Sequence[Block]) -> Any:
    tables = [block.data for block in blocks if not isinstance(block.data, list)]
    if tables and len(tables) == len(blocks) and all(table.schema == tables[0].schema for table in tables):
        import pyarrow as pa

        return pa.concat_tables(tables)
    return [record for block in blocks for record in block.records()]


class _JoinedPlaces:
    def __init__(self) -> None:
        self.bases: list[int] = []
        self.locators: list[Locate] = []

    def __call__(self, origin: int) -> Place:
        index = bisect_right(self.bases, origin) - 1
        return self.locators[index](origin - self.bases[index])
