"""A chunk on its way through the stages, with the failures met so far."""

import re
import reprlib
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from airflow_pipeplugin.data.block import Block, Locate, Place, RecordError, Rejected, Unfetched
from airflow_pipeplugin.data.columns import Data, pick, to_records
from airflow_pipeplugin.workers.errors import located

if TYPE_CHECKING:
    import pyarrow as pa

END_OF_INPUT = Place("the end of the input", 0)

# Client libraries have families of their own, such as httpx.ConnectError and openai.APITimeoutError.
_OUTSIDE_TROUBLE = re.compile("Timeout|Connect|OutOfMemory|OperationalError")
_EXCERPT = reprlib.Repr()
_EXCERPT.maxstring = _EXCERPT.maxother = 10_000
_EXCERPT.maxdict = _EXCERPT.maxlist = 100


class Fault(NamedTuple):
    """A failure, which is carried along until it is known whether a `take` ends the data before it."""

    at: int  # how many records come before it
    outcome: Rejected | Exception  # skipped, or fatal


class ByIndex(msgspec.Struct):
    """Locates the records of a chunk as it was read. -1 stands for a batch made only of earlier chunks' leftovers."""

    origins: Sequence[int]
    locate: Locate

    def __call__(self, index: int) -> Place:
        return self.locate(self.origins[index]) if index >= 0 else END_OF_INPUT


@dataclass
class Rows:
    data: Data
    locate: Callable[[int], Place]  # takes an index in the chunk as it was read
    faults: list[Fault]
    skipping: bool
    read: int  # how many of the chunk's parsed records count as read
    last: bool = False  # no records follow these
    find: Callable[[Place], Place] = Place._make  # the real place, where `locate` gives a stand-in
    stage: str = ""  # the one now at work
    trail: tuple[Sequence[int], ...] = ()  # for each stage so far, the input that each of its outputs came from

    @classmethod
    def of(cls, block: Block, *, skipping: bool, bad_is_skipped: bool) -> Rows:
        origins = block.origins
        faults = [
            Fault(bisect_left(origins, bad.origin), _outcome(bad, skipping or bad_is_skipped)) for bad in block.bad
        ]
        rows = cls(block.data, ByIndex(origins, block.locate), faults, skipping, len(block))
        return rows if rows.error is None else rows.select(range(faults[0].at))

    def __len__(self) -> int:
        return len(self.data)

    @property
    def error(self) -> Exception | None:
        """The first failure that is not skipped. The rows end where it happened."""
        return next((fault.outcome for fault in self.faults if isinstance(fault.outcome, Exception)), None)

    def place(self, index: int) -> Place:
        return self.find(self.locate(self._as_read([index])[0]))

    def block(self) -> Block:
        """Origins are indexes in the chunk as it was read, but those of bad records are indexes in this block."""
        bad = [replace(outcome, origin=at) for at, outcome in self.faults if isinstance(outcome, Rejected)]
        return Block(self.data, self._as_read(range(len(self))), self.locate, bad)

    def part(self, span: range) -> Rows:
        """Some of the records, with no failures yet."""
        data = self.data[span.start : span.stop]
        return Rows(data, lambda index: self.place(span[index]), [], self.skipping, len(span), stage=self.stage)

    def table(self, span: range) -> pa.Table:
        return Block(self.data[span.start : span.stop], span, self.place).table()

    def call(self, fn: Callable[[Any], Any], *, truth: bool = False) -> tuple[list[Any], Sequence[int]]:
        """What `fn` gives for each record, or whether that is true, and the indexes of those it did not fail on."""
        records = self.data = to_records(self.data)
        pending = iter(records)
        results: list[Any] = []
        failed: set[int] = set()
        while True:
            try:
                if truth:
                    for record in pending:
                        results.append(True if fn(record) else False)  # noqa: SIM210 - faster than calling bool
                else:
                    for record in pending:
                        results.append(fn(record))
                break
            except Exception as error:
                failed.add(index := len(results) + len(failed))
                if not self.fail(index, error):
                    break
        tried = range(len(results) + len(failed))
        return results, [index for index in tried if index not in failed] if failed else tried

    def may_skip(self, error: Exception) -> bool:
        return self.skipping and not is_outside_trouble(error)

    def fail(self, index: int, error: Exception, count: int = 1) -> bool:
        """Note that `count` records from `index` on have failed. Returns whether to go on."""
        place = self.place(index)
        if not self.may_skip(error):
            where = f"on {place}" if count == 1 else f"on the batch from {place} to {self.place(index + count - 1)}"
            self.faults.append(Fault(index, located(error, f"in {self.stage} {where}")))
            return False
        (record,) = to_records(self.data[index : index + 1])
        cause = f"{type(error).__name__}: {error} (in {self.stage})"
        self.faults.append(Fault(index, Rejected(*place, cause, _as_text(record))))
        return True

    def derive(self, data: Data, picks: Sequence[int]) -> Rows:
        """The next stage's rows. `picks` never falls, and gives for each new record the one that it came from."""
        faults = []
        for at, outcome in sorted(self.faults, key=attrgetter("at")):
            faults.append(Fault(bisect_left(picks, at), outcome))
            if isinstance(outcome, Exception):
                break
        return replace(self, data=data, faults=faults, trail=(*self.trail, picks))

    def select(self, picks: Sequence[int]) -> Rows:
        if len(picks) == len(self):
            return self.derive(self.data, range(len(self)))
        return self.derive(pick(self.data, picks), picks)

    def end_at(self, count: int) -> Rows:
        """End the data after `count` records. What lies past them counts as never read."""
        faults = [fault for fault in self.faults if fault.at < count]
        return replace(self, faults=faults, last=True, read=self._as_read([count - 1])[0] + 1).select(range(count))

    def _as_read(self, indexes: Sequence[int]) -> Sequence[int]:
        for picks in reversed(self.trail):
            if picks != range(len(picks)):
                indexes = [picks[index] if index >= 0 else -1 for index in indexes]
        return indexes


def _outcome(bad: Rejected, skipping: bool) -> Rejected | Exception:
    if isinstance(bad, Unfetched):
        return Rejected(bad.file, bad.line, bad.cause, bad.record) if skipping else bad.error
    if skipping:
        return bad
    error = RecordError(str(bad))
    error.add_note("Mend the record, or set such records aside with skip_errors().")
    return error


def is_outside_trouble(error: BaseException | None) -> bool:
    if error is None:
        return False
    return (
        isinstance(error, (OSError, MemoryError))
        or any(_OUTSIDE_TROUBLE.search(kind.__name__) for kind in type(error).__mro__)
        or is_outside_trouble(error.__cause__)
    )


def _as_text(record: Any) -> str:
    try:
        return msgspec.json.encode(record).decode()
    except TypeError, ValueError, OverflowError, RecursionError:
        return _EXCERPT.repr(record)
