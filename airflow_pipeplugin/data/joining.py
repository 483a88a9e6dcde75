"""One block from several: those of small files, or of the chunks in a window."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from airflow_pipeplugin.data.block import Block, Locate, Place, Rejected
from airflow_pipeplugin.data.columns import concat_all


def join(blocks: Sequence[Block]) -> Block:
    """Their origins follow each other."""
    if len(blocks) == 1:
        return blocks[0]
    bases: list[int] = []
    origins: list[int] = []
    bad: list[Rejected] = []
    base = 0
    for block in blocks:
        bases.append(base)
        if isinstance(own := block.origins, range):
            origins += range(base + own.start, base + own.stop, own.step)
        else:
            origins += [base + origin for origin in own]
        bad.extend(replace(each, origin=base + each.origin) for each in block.bad)
        base += 1 + max([0, *block.origins[-1:], *(each.origin for each in block.bad[-1:])])
    data = concat_all([block.data for block in blocks])
    return Block(data, origins, partial(_locate, bases, [block.locate for block in blocks]), bad)


def _locate(bases: list[int], locators: list[Locate], origin: int) -> Place:
    index = bisect_right(bases, origin) - 1
    return locators[index](origin - bases[index])
