"""Keeps the first record of each key: a worker sends hashes, and gets back a mask."""

from collections.abc import Generator
from dataclasses import dataclass, field
from itertools import compress
from typing import TYPE_CHECKING, Any

from airflow_pipeplugin.data.stages.base import Decider, Function, Scan
from airflow_pipeplugin.data.stages.keys import Keyed

if TYPE_CHECKING:
    from airflow_pipeplugin.data.stages.rows import Rows
    from airflow_pipeplugin.data.stream import Setting


@dataclass(frozen=True)
class Dedup(Keyed, Scan):
    name = "dedup"
    across_runs: bool = field(default=False, kw_only=True)

    def scan(self, rows: Rows, fn: Function) -> Generator[bytes, bytes, Rows]:
        hashes, picks = self.hashes(rows, fn)
        mask = yield b"".join(hashes)
        return rows.select(list(compress(picks, mask)))

    def decider(self, state: Any, setting: Setting) -> Decider:
        from airflow_pipeplugin.data.stages.seen import Seen

        return Seen(state, setting)
