"""Keeps the first records: a worker sends a count, and gets back a quota."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from airflow_pipeplugin.data.stages.base import Function, Scan, require_count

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

    def decider(self, state: int | None, setting: Setting) -> Quota:
        return Quota(self.n, state or 0)


class Quota:
    """Its state is the number of records taken."""

    def __init__(self, limit: int, taken: int) -> None:
        self._limit = limit
        self._ahead = self._committed = taken

    def decide(self, summary: int) -> tuple[int, int]:
        left = self._limit - self._ahead
        self._ahead += min(left, summary)
        return left, self._ahead

    def commit(self, change: int) -> None:
        self._committed = change

    def state(self) -> int:
        return self._committed
