"""Stages that call the user's function on each record."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from types import NoneType
from typing import TYPE_CHECKING

from airflow_pipeplugin.data.columns import Data, pick
from airflow_pipeplugin.data.stages.base import Function, Stage, require_callable

if TYPE_CHECKING:
    from airflow_pipeplugin.data.stages.rows import Rows

Made = tuple[Data, Sequence[int]]  # new records, and for each the index of the one that it came from

_RETURNED_NONE = "the function returned None; return the record, or drop records with filter"


@dataclass(frozen=True)
class Calling(Stage):
    fn: Function

    def __post_init__(self) -> None:
        require_callable(self.fn, self.name)

    def function(self) -> Function:
        return self.fn

    def apply(self, rows: Rows, fn: Function) -> Rows:
        return rows.derive(*self.call(rows, fn))

    def call(self, rows: Rows, fn: Function) -> Made:
        """Failures are noted in `rows`."""
        raise NotImplementedError

    def grain(self, records: int) -> int:
        """A chunk of this many records may be cut at multiples of the grain, with no change to any call."""
        return 1


class Map(Calling):
    name = "map"

    def call(self, rows: Rows, fn: Function) -> Made:
        results, picks = rows.call(fn)
        if NoneType not in map(type, results):
            return results, picks
        kept = []
        for number, result in enumerate(results):
            if result is not None:
                kept.append(number)
            elif not rows.fail(picks[number], TypeError(_RETURNED_NONE)):
                break
        return pick(results, kept), [picks[number] for number in kept]


class Filter(Calling):
    name = "filter"

    def call(self, rows: Rows, fn: Function) -> Made:
        verdicts, picks = rows.call(fn, truth=True)
        kept = list(compress(picks, verdicts))
        return pick(rows.data, kept), kept


class FlatMap(Calling):
    name = "flat_map"

    def call(self, rows: Rows, fn: Function) -> Made:
        groups, picks = rows.call(lambda record: _as_list(fn(record)))
        records = [record for group in groups for record in group]
        return records, [index for index, group in zip(picks, groups, strict=True) for _ in group]


def _as_list(result: object) -> list[object]:
    if isinstance(result, (dict, str, bytes)) or not hasattr(result, "__iter__"):
        raise TypeError(f"the function returned a {type(result).__name__}; return a list of records, or yield them")
    # Copies, since a function may give one dict several times, changing it in between.
    return [record.copy() if type(record) is dict else record for record in result]
