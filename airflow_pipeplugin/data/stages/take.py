"""Keeps the first records: a worker sends a count, and gets back a quota."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from airflow_pipeplugin.data.stages.base import Fold, Function, Scan, require_count

if TYPE_CHECKING:
    from airflow_pipeplugin.data.stages.rows import Rows
    from airflow_pipeplugin.data.stream import Setting


@dataclass(frozen=True)
class Take(Scan):
    name = "take"
    n: int

    def __post_init__(self) -> None:
        require_count(self.n, "take: n", least=0)

    def scan(self, rows: Rows, fn: Function) -> Generator[int, int, Rows]:
        quota = yield len(rows)
        return rows if quota > len(rows) else rows.end_at(quota)

    def decider(self, state: int | None, setting: Setting) -> Fold:
        return Fold(lambda taken, count: (self.n - taken, min(self.n, taken + count)), state or 0)
