"""Stages that call the user's function on each record."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

from airflow_pipeplugin.data.stages.base import Function, Stage, require_callable

if TYPE_CHECKING:
    from airflow_pipeplugin.data.stages.rows import Rows


@dataclass(frozen=True)
class Calling(Stage):
    fn: Function

    def __post_init__(self) -> None:
        require_callable(self.fn, self.name)

    def function(self) -> Function:
        return self.fn


@dataclass(frozen=True)
class Map(Calling):
    name = "map"

    def apply(self, rows: Rows, fn: Function) -> Rows:
        results, picks = rows.call(fn)
        if type(None) not in set(map(type, results)):
            return rows.derive(results, picks)
        rows = rows.derive(results, picks)
        return rows.derive(*rows.call(_not_none))


@dataclass(frozen=True)
class Filter(Calling):
    name = "filter"

    def apply(self, rows: Rows, fn: Function) -> Rows:
        verdicts, picks = rows.call(fn, truth=True)
        return rows.select(list(compress(picks, verdicts)))


@dataclass(frozen=True)
class FlatMap(Calling):
    name = "flat_map"

    def apply(self, rows: Rows, fn: Function) -> Rows:
        groups, picks = rows.call(lambda record: _as_list(fn(record)))
        return rows.derive(
            [record for group in groups for record in group],
            [pick for pick, group in zip(picks, groups, strict=True) for _ in group],
        )


def _not_none(result: object) -> object:
    if result is None:
        raise TypeError("the function returned None; return the record, or drop records with filter")
    return result


def _as_list(result: object) -> list[object]:
    if isinstance(result, dict | str | bytes) or not hasattr(result, "__iter__"):
        raise TypeError(f"the function returned a {type(result).__name__}; return a list of records, or yield them")
    return list(result)
