"""Who holds a journal. Each attempt adds a claim to its log of heads, and a finished one adds a done."""

import logging
from typing import NamedTuple

from airflow_pipeplugin.state.errors import DamagedError
from airflow_pipeplugin.state.log import Log, Record
from airflow_pipeplugin.state.storage import Storage

log = logging.getLogger(__name__)


class Head(NamedTuple):
    number: int = 0
    since: int = 0  # the number of the last done; only entries of later generations count
    round: str | None = None
    result: Record | None = None  # None for a claim


class Heads:
    def __init__(self, storage: Storage) -> None:
        self._log = Log(storage)

    def last(self) -> Head:
        """A damaged head passes for a claim. If it was a done, the journal is empty and the task starts over."""
        numbers = self._log.numbers()
        for number in reversed(numbers):
            try:
                record = self._log.read(number)
            except DamagedError as error:
                log.warning("%s. Falling back to the last whole state, or starting over if there is none.", error)
                continue
            if record["kind"] == "done" and number == numbers[-1]:
                return Head(number, number, record["round"], record["result"])
            return Head(numbers[-1], record.get("since", number))
        return Head(max(numbers, default=0))

    def claim(self, after: Head) -> bool:
        return self._log.append(after.number + 1, {"kind": "claim", "since": after.since})

    def finish(self, generation: int, round: str | None, result: Record) -> bool:
        """A take-over competes for the same number, so exactly one of the two wins."""
        return self._log.append(generation + 1, {"kind": "done", "round": round, "result": result})

    def is_superseded(self, generation: int) -> bool:
        return self._log.has(generation + 1)
