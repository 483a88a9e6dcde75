"""Groups records: a worker sends its chunk's tail, and gets back what earlier chunks left over."""

from __future__ import annotations

import pickle
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from airflow_pipeplugin.data.columns import Data, concat, pick, to_records
from airflow_pipeplugin.data.stages.base import Fold, Function, Scan, require_callable, require_count

if TYPE_CHECKING:
    from airflow_pipeplugin.data.stages.rows import Rows
    from airflow_pipeplugin.data.stream import Setting


@dataclass(frozen=True)
class Batch(Scan):
    name = "batch"
    size: int
    drop_last: bool = field(default=False, kw_only=True)
    collate: Function | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_count(self.size, "batch: size")
        if self.collate is not None:
            require_callable(self.collate, "batch: collate")

    def function(self) -> Function | None:
        return self.collate

    def scan(self, rows: Rows, fn: Function) -> Generator[tuple[int, Data], bytes, Rows]:
        from airflow_pipeplugin.data.stages.collate import collate

        carry = pickle.loads((yield len(rows), tail(rows.data, self.size - 1)))
        data = concat([carry, rows.data])
        flush = rows.last and not self.drop_last
        starts = range(0, len(data) if flush else len(data) - self.size + 1, self.size)
        # A batch has the place of its last record.
        ends = [min(start + self.size, len(data)) - len(carry) - 1 for start in starts]
        groups = rows.derive([data[start : start + self.size] for start in starts], ends)
        return groups.derive(*groups.call((lambda group: fn(to_records(group))) if self.collate else collate))

    def decider(self, state: Data | None, setting: Setting) -> Fold:
        return carrier(self.size, state)


def tail(data: Data, count: int) -> Data:
    return pick(data, range(max(0, len(data) - count), len(data)))


def carrier(size: int, carry: Data | None) -> Fold:
    """Passes on what is left after cutting groups of `size`, given each chunk's length and last `size - 1` members."""

    def step(carry: Data, summary: tuple[int, Data]) -> tuple[bytes, Data]:
        count, last = summary
        # The answer is a copy, as later stages may change records in place while the state still holds them.
        return pickle.dumps(carry, pickle.HIGHEST_PROTOCOL), tail(concat([carry, last]), (len(carry) + count) % size)

    return Fold(step, [] if carry is None else carry)
