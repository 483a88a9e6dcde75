"""One block from the blocks of several small files."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from airflow_pipeplugin.data.block import Block, Locate, Place, Rejected


def join(blocks: Sequence[Block]) -> Block:
    """One block of several, whose origins follow each other."""
    if len(blocks) == 1:
        return blocks[0]
    bases: list[int] = []
    origins: list[int] = []
    bad: list[Rejected] = []
    base = 0
    for block in blocks:
        bases.append(base)
        origins.extend(base + origin for origin in block.origins)
        bad.extend(replace(each, origin=base + each.origin) for each in block.bad)
        base += 1 + max([0, *block.origins[-1:], *(each.origin for each in block.bad[-1:])])
    return Block(_join_data(blocks), origins, partial(_locate, bases, [block.locate for block in blocks]), bad)


def _join_data(blocks: Sequence[Block]) -> Any:
    tables = [block.data for block in blocks if not isinstance(block.data, list)]
    if tables and len(tables) == len(blocks) and all(table.schema == tables[0].schema for table in tables):
        import pyarrow as pa

        return pa.concat_tables(tables)
    return [record for block in blocks for record in block.records()]


def _locate(bases: list[int], locators: list[Locate], origin: int) -> Place:
    index = bisect_right(bases, origin) - 1
    return locators[index](origin - bases[index])
