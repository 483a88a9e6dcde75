"""Joins one field's sequences end to end, and cuts them into records of equal length."""

from bisect import bisect_left
from collections.abc import Generator
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import TYPE_CHECKING, Any

from airflow_pipeplugin.data.stages.base import Function, Scan, require_count
from airflow_pipeplugin.data.stages.carry import Carrier, exchange_leftovers

if TYPE_CHECKING:
    from airflow_pipeplugin.data.stages.rows import Rows
    from airflow_pipeplugin.data.stream import Setting


@dataclass(frozen=True)
class Pack(Scan):
    name = "pack"
    field: str
    length: int

    def __post_init__(self) -> None:
        require_count(self.length, "pack: length")

    def scan(self, rows: Rows, fn: Function) -> Generator[Any, Any, Rows]:
        sequences, picks = rows.call(self._sequence)
        values = list(chain.from_iterable(sequences))
        carry = yield from exchange_leftovers(values, self.length)
        values[:0] = carry
        ends = range(self.length, len(values) + 1, self.length)
        # A sequence has the place of the record that completes it.
        borders = list(accumulate(map(len, sequences)))
        return rows.derive(
            [{self.field: values[end - self.length : end]} for end in ends],
            [picks[bisect_left(borders, end - len(carry))] for end in ends],
        )

    def decider(self, state: list[Any] | None, setting: Setting) -> Carrier:
        return Carrier(self.length, state)

    def _sequence(self, record: dict[str, Any]) -> list[Any] | tuple[Any, ...]:
        value = record[self.field]
        if hasattr(value, "tolist"):
            value = value.tolist()
        if not isinstance(value, (list, tuple)):
            raise TypeError(f"field {self.field!r} is a {type(value).__name__}; pack needs a list, such as token ids")
        return value
