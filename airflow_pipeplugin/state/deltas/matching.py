"""Which keys of a mapping, or members of a set, are still there."""

from operator import attrgetter
from typing import Any

from airflow_pipeplugin.state.deltas.atoms import MANY, same, same_scalars
from airflow_pipeplugin.state.deltas.lineup import Lineup, Run


def match_keys(old: Lineup, new: Lineup) -> tuple[list[Run], list[Any], list[int]]:
    """The keys that stayed, as runs; the keys that went; and the positions of those that came."""
    runs = old.runs(new)
    loose: dict[Any, int] = {}
    strangers: list[int] = []
    for before, after in list(old.gaps(new, runs)):
        length = before.stop - before.start
        if length >= MANY and same_scalars(old.items[before], new.items[after][:length]):
            runs.append(Run(before.start, after.start, length))
            strangers += range(after.start + length, after.stop)
        else:
            loose.update(zip(old.items[before], range(before.start, before.stop), strict=True))
            strangers += range(after.start, after.stop)
    added = []
    for j in strangers:
        key = new.items[j]
        if (i := loose.get(key)) is not None and same(old.items[i], key):
            runs.append(Run(loose.pop(key), j, 1))
        else:
            added.append(j)
    return runs, list(loose), added


def count_in_order(runs: list[Run]) -> int:
    """How many keys at the start of a mapping were there before, in the same order."""
    count, previous = 0, -1
    for run in sorted(runs, key=attrgetter("new")):
        if run.new != count or run.old < previous:
            break
        count, previous = count + run.length, run.old
    return count
