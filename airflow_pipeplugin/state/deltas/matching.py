"""Which keys of a mapping, or members of a set, are still there."""

from collections.abc import Iterable
from itertools import chain, compress, count, islice, repeat
from operator import ge
from typing import Any, NamedTuple

from airflow_pipeplugin.state.deltas.atoms import differing, pick
from airflow_pipeplugin.state.deltas.lineup import BLOCK, Lineup, Run


class Match(NamedTuple):
    runs: list[Run]  # keys that stayed, in stretches
    strays: dict[int, int]  # other keys that stayed: the old position for each new one
    removed: list[Any]
    added: list[int]  # new positions, rising

    def count_in_order(self) -> int:
        """How many keys at the start of the mapping were there before, in the same order."""
        stayed = sum(run.length for run in self.runs) + len(self.strays)
        limit = self.added[0] if self.added else stayed
        if not self.strays:
            return limit
        origins = [0] * (stayed + len(self.added))
        for run in self.runs:
            origins[run.new : run.new + run.length] = range(run.old, run.old + run.length)
        for new, old in self.strays.items():
            origins[new] = old
        return next(compress(count(1), map(ge, origins, origins[1:limit], strict=False)), limit)


def match_keys(old: Lineup, new: Lineup) -> Match:
    """Long stretches are matched by identity. Where those get short, looking each key up is quicker."""
    runs = list(islice(old.runs(new), len(new.items) // BLOCK + 1))
    gaps = list(old.gaps(new, runs))
    before, after = _positions(gap for gap, _ in gaps), _positions(gap for _, gap in gaps)
    unmatched = dict(zip(pick(old.items, before), before, strict=True))
    origins = map(unmatched.pop, pick(new.items, after), repeat(None))
    strays = {position: origin for position, origin in zip(after, origins, strict=True) if origin is not None}
    removed, positions = list(unmatched), list(strays)
    for offset in differing(pick(old.items, strays.values()), pick(new.items, positions)):  # such as 1 and True
        removed.append(old.items[strays.pop(positions[offset])])
    return Match(runs, strays, removed, [position for position in after if position not in strays])


def _positions(gaps: Iterable[slice]) -> list[int]:
    return list(chain.from_iterable(range(gap.start, gap.stop) for gap in gaps))
