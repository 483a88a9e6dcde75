"""The touched blocks of an array or a tensor."""

from typing import Any, NamedTuple

from airflow_pipeplugin.state.deltas.patches import Patch
from airflow_pipeplugin.state.kinds.registry import Memory

BLOCK = 1 << 16  # the unit of comparing and copying
GRAIN = 1 << 10  # the unit of sending


class Blocks(NamedTuple):
    """A copy of flat memory. Comparing turns it into the next copy block by block, so there are never two.

    `bytes.startswith` is the comparison throughout: it is memcmp, and takes a view without copying it.
    """

    layout: Any
    size: int
    blocks: list[bytes]

    @classmethod
    def copy_of(cls, memory: Memory) -> Blocks:
        layout, data = memory
        return cls(layout, len(data), [bytes(data[start : start + BLOCK]) for start in range(0, len(data), BLOCK)])

    def compare(self, memory: Memory) -> tuple[Patch | None, Blocks]:
        layout, data = memory
        starts, blocks = range(0, len(data), BLOCK), self.blocks
        blocks[len(starts) :] = [b""] * (len(starts) - len(blocks))
        spans: list[list[int]] = []
        for index, start in enumerate(starts):
            if not blocks[index].startswith(block := data[start : start + BLOCK]):
                _add_spans(spans, blocks[index], block, start)
                blocks[index] = bytes(block)
        if len(data) < self.size and blocks:
            blocks[-1] = blocks[-1][: len(data) - starts[-1]]
        if not spans and (layout, len(data)) == (self.layout, self.size):
            return None, self
        writes = [Memory(start, data[start:end]) for start, end in spans]
        return ["memory", layout, len(data), writes], Blocks(layout, len(data), blocks)


def _add_spans(spans: list[list[int]], old: bytes, new: memoryview, base: int) -> None:
    for start in range(0, len(new), GRAIN):
        if not old.startswith(new[start : start + GRAIN], start):
            if spans and spans[-1][1] == base + start:
                spans[-1][1] += GRAIN
            else:
                spans.append([base + start, base + start + GRAIN])
