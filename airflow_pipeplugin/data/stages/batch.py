"""Groups records into batches, across the borders of chunks."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from airflow_pipeplugin.data.columns import Data, concat, to_records
from airflow_pipeplugin.data.stages.base import Function, Scan, require_callable, require_count
from airflow_pipeplugin.data.stages.carry import Carrier, exchange_leftovers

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

    def scan(self, rows: Rows, fn: Function) -> Generator[Any, Any, Rows]:
        from airflow_pipeplugin.data.stages.collate import collate

        carry = yield from exchange_leftovers(rows.data, self.size)
        data, size = rows.data, self.size
        flush = rows.last and not self.drop_last
        starts = range(-len(carry), len(data) if flush else len(data) - size + 1, size)
        # Only the first is joined to the leftovers, which may have other types.
        parts = [data[at : at + size] if at >= 0 else concat([carry, data[: at + size]]) for at in starts]
        groups = rows.derive(parts, [min(at + size, len(data)) - 1 for at in starts])  # each is at its last record
        return groups.derive(*groups.call((lambda group: fn(to_records(group))) if self.collate else collate))

    def decider(self, state: Data | None, setting: Setting) -> Carrier:
        return Carrier(self.size, state)
