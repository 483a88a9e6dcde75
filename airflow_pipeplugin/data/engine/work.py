"""What a worker does with one chunk: read it, run the stages, and finish it."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from operator import countOf
from typing import Any, NamedTuple, Protocol

from airflow_pipeplugin.data.block import Block, Rejected, unpin
from airflow_pipeplugin.data.engine.parcel import Carried, pin, wrap
from airflow_pipeplugin.data.engine.places import Find
from airflow_pipeplugin.data.engine.slices import Shelf, Slicer
from airflow_pipeplugin.data.stages.base import MOST_QUESTIONS, Function, Scan, Stage
from airflow_pipeplugin.data.stages.batch import Batch
from airflow_pipeplugin.data.stages.functions import Calling
from airflow_pipeplugin.data.stages.rows import END_OF_INPUT, Rows
from airflow_pipeplugin.workers.protocol import Ask
from airflow_pipeplugin.workers.seeds import derive, seed_globals

Position = tuple[int, int]  # a piece, and a chunk within it


class Reader(Protocol):
    def read(self, chunk: Any) -> Block: ...

    def describe(self, chunk: Any) -> str: ...


class Item(NamedTuple):
    """One chunk to work on. An item with no position follows all the others, to flush the last batch."""

    position: Position | None = None
    chunk: Any = None
    mark: Any = None  # what its inlet needs in order to commit it, as the chunk is let go before then
    cut_short: bool = False  # a failure follows its records
    held: object = None  # see `Chunks.held_for`


class Step(NamedTuple):
    """A stage and its number in the pipe, which seeds it wherever the engine places it."""

    number: int
    stage: Stage


class _Ready(NamedTuple):
    """A step in a worker, with its function built."""

    number: int
    stage: Stage
    fn: Function
    slicer: Slicer | None


class Result(NamedTuple):
    value: Any  # what `finish` made of the records
    records: int
    unbatched: int  # the records that went into `batch`, if these are batches
    rejected: list[Rejected]
    read: int
    last: bool
    failed: bool  # these are only the records before a failure, so the chunk is not done
    files: list[str] | None  # for `unpin`, where the origins are places because the chunk cannot be read again


@dataclass(frozen=True)
class Finish:
    """What becomes of a chunk's records in the worker."""

    make: Callable[[Block], Any]
    writes: bool = False  # to storage, so the records before a failure are of no use
    is_sink: bool = False
    passes_on: bool = False  # to another flow, by way of the parent
    arrow: bool = False
    load: Callable[[], None] | None = None  # imports what `make` needs, once for all forked workers


SENDING = Finish(wrap, passes_on=True)


@dataclass(frozen=True)
class Work:
    """Called once in each worker. The stages' `args` hold values by now, not `Blob` or `Conn`."""

    reader: Reader
    steps: Sequence[Step]
    finish: Finish
    seed: int
    skipping: bool
    bad_is_skipped: bool
    find: Find
    shelf: Shelf | None

    def __call__(self) -> Callable[[Item], Generator[Any, Any]]:
        return partial(self._run, list(map(self._prepare, self.steps)))

    def _prepare(self, step: Step) -> _Ready:
        stage, fn = step.stage, self._build(step)
        slicer = Slicer(stage, fn, self.shelf) if self.shelf and isinstance(stage, Calling) else None
        return _Ready(*step, fn, slicer)

    def _build(self, step: Step) -> Function:
        fn = step.stage.function()
        if not isinstance(fn, type) or not any("__call__" in vars(kind) for kind in fn.__mro__):
            return partial(fn, **step.stage.args) if fn and step.stage.args else fn or _no_function
        seed_globals(derive(self.seed, step.number))  # so that a model with random weights is the same in each worker
        built: Function = fn(**step.stage.args)
        return built

    def _run(self, steps: list[_Ready], item: Item) -> Generator[Any, Any]:
        rows = replace(self._read(item), find=self.find)
        unparsed = {id(fault.outcome) for fault in rows.faults}
        unbatched = None
        for turn, step in enumerate(steps):
            if unbatched is None and isinstance(step.stage, Batch):
                unbatched = len(rows)
            rows = yield from self._apply(turn, step, rows, item.position)
        if self.finish.is_sink and isinstance(rows.data, list) and countOf(map(type, rows.data), dict) < len(rows):
            rows.stage = "the sink"
            rows = rows.derive(*rows.call(_as_dict))
        error, block = rows.error, rows.block()
        failed = error is not None or (item.cut_short and not rows.last)
        if not (failed and self.finish.writes):
            read = rows.read + sum(id(fault.outcome) in unparsed for fault in rows.faults)
            unbatched = len(block) if unbatched is None else unbatched
            value, files = self._finish(block)
            yield Result(value, len(block), unbatched, block.bad, read, rows.last, failed, files)
        if error is not None:
            raise error

    def _apply(self, turn: int, step: _Ready, rows: Rows, position: Position | None) -> Generator[Ask, Any, Rows]:
        number, stage, fn, slicer = step
        rows.stage = stage.name
        if fn is not _no_function:
            rows.stage += f"({_name(stage.function())})"
            seed_globals(derive(self.seed, number, position))
        if isinstance(stage, Scan):
            return (yield from _asking(turn, stage.scan(rows, fn)))
        if not len(rows):
            return rows
        if slicer and position:
            return slicer.apply(rows, f"{position[0]}-{position[1]}-{number}")
        return stage.apply(rows, fn)

    def _finish(self, block: Block) -> tuple[Any, list[str] | None]:
        if not self.finish.is_sink:
            return self.finish.make(block), None
        files, origins, locate = None, block.origins, block.locate
        if isinstance(self.reader, Carried):
            pins = pin(origins, locate)
            files, origins = pins.files, pins.places
            locate = partial(unpin, files)
        return self.finish.make(Block(block.data, origins, lambda origin: self.find(locate(origin)))), files

    def _read(self, item: Item) -> Rows:
        if item.position is None:
            return Rows([], lambda _: END_OF_INPUT, [], self.skipping, read=0, last=True)
        seed_globals(derive(self.seed, "read", item.position))
        return Rows.of(self.reader.read(item.chunk), skipping=self.skipping, bad_is_skipped=self.bad_is_skipped)


def _asking(turn: int, scan: Generator[Any, Any, Rows]) -> Generator[Ask, Any, Rows]:
    answer = None
    try:
        for question in count(turn * MOST_QUESTIONS):
            answer = yield Ask(question, scan.send(answer))
    except StopIteration as end:
        rows: Rows = end.value
    return rows


def _name(fn: object) -> str:
    return getattr(fn, "__name__", type(fn).__name__)


def _no_function() -> None:
    """Stands in for the function of a stage that has none."""


def _as_dict(record: object) -> dict[str, Any]:
    if not isinstance(record, Mapping):
        raise TypeError(f"a record must be a dict, not a {type(record).__name__}")
    return dict(record)
