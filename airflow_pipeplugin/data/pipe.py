"""The pipe that users build: a source, stages and perhaps a sink. Building one does no work."""

from __future__ import annotations  # or `inspect.signature` fails on the names that only type checkers import

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import MISSING, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from airflow_pipeplugin.collector import collector_paused
from airflow_pipeplugin.data.references import Blob
from airflow_pipeplugin.data.stages.base import Function, Stage, leaves
from airflow_pipeplugin.data.stages.batch import Batch
from airflow_pipeplugin.data.stages.dedup import Dedup
from airflow_pipeplugin.data.stages.functions import Filter, FlatMap, Map
from airflow_pipeplugin.data.stages.keys import Key
from airflow_pipeplugin.data.stages.map_batches import MapBatches
from airflow_pipeplugin.data.stages.mix import Mix
from airflow_pipeplugin.data.stages.pack import Pack
from airflow_pipeplugin.data.stages.shuffle import Shuffle
from airflow_pipeplugin.data.stages.split import Split
from airflow_pipeplugin.data.stages.take import Take
from airflow_pipeplugin.data.stream import Setting

if TYPE_CHECKING:
    from airflow_pipeplugin.data.dataset import Dataset
    from airflow_pipeplugin.data.engine.streams import Feeding, Writing
    from airflow_pipeplugin.data.sinks.base import Sink
    from airflow_pipeplugin.data.sources.base import Source

Args = Mapping[str, Any] | None
Path = str | os.PathLike[str]


class Call(NamedTuple):
    """One call of a pipe, as it was written. Options left at their defaults are omitted."""

    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Pipe:
    """A recipe for a sequence of records. Each method returns a new pipe.

    Wherever a function is taken, a class may stand in: it is built once in each worker, and then called. `args` goes
    to the function or the constructor, with each `Blob` and `Conn` replaced by its value.
    """

    source: Source | Mix
    stages: tuple[Stage, ...] = ()
    sink: Sink | None = None
    error_limit: float | None = None

    def map(self, fn: Function, *, args: Args = None) -> Pipe:
        """Replace each record by `fn(record)`."""
        return self._then(Map(fn), args)

    def filter(self, fn: Function, *, args: Args = None) -> Pipe:
        """Keep the records for which `fn(record)` is true."""
        return self._then(Filter(fn), args)

    def flat_map(self, fn: Function, *, args: Args = None) -> Pipe:
        """Replace each record by the records that `fn(record)` returns or yields."""
        return self._then(FlatMap(fn), args)

    def map_batches(self, fn: Function, *, size: int | None = None, format: str = "dict", args: Args = None) -> Pipe:
        """Call `fn` on up to `size` records at once: a dict of lists or, with `format="arrow"`, a table."""
        return self._then(MapBatches(fn, size=size, format=format), args)

    def dedup(self, key: Key, *, across_runs: bool = False, args: Args = None) -> Pipe:
        """Keep the first record of each key. `across_runs` also drops the keys that this task took in other runs."""
        return self._then(Dedup(key, across_runs=across_runs), args)

    def shuffle(self, *, window: int | None = None) -> Pipe:
        """Read chunks in a random order, and mix at least `window` of their records at a time."""
        return self._then(Shuffle(window=window))

    def take(self, n: int) -> Pipe:
        """Keep the first `n` records, and read no further."""
        if self.remembers:
            raise ValueError(
                "take cannot follow only_new or across_runs: later runs would skip records that it never gave. "
                "Move it to a following task"
            )
        return self._then(Take(n))

    def batch(self, size: int, drop_last: bool = False, *, collate: Function | None = None, args: Args = None) -> Pipe:
        """Turn each `size` records into a dict of columns, or into `collate(records)`."""
        return self._then(Batch(size, drop_last=drop_last, collate=collate), args)

    def pack(self, field: str, length: int) -> Pipe:
        """Join the sequences in `field` end to end, and cut them into records of `length` values."""
        return self._then(Pack(field, length))

    def split(self, key: Key, **shares: float) -> dict[str, Pipe]:
        """A pipe for each named share. A key falls in the same share in every run."""
        if not shares:
            raise TypeError("split needs named shares, such as split('id', train=0.9, val=0.1)")
        depth = sum(isinstance(stage, Split) for stage in self.stages)
        return {part: self._then(Split(key, part=part, shares=shares, depth=depth)) for part in shares}

    def skip_errors(self, limit: float) -> Pipe:
        """Set the whole pipe's bad records aside, up to a count or to a fraction below 1 of the records read."""
        if isinstance(limit, bool) or not isinstance(limit, (int, float)):
            raise TypeError(f"skip_errors takes a count or a fraction below 1, not {limit!r}")
        if not (0 <= limit < 1 or (isinstance(limit, int) and limit > 0)):
            raise ValueError(f"skip_errors takes a whole number or a fraction below 1, not {limit!r}")
        return replace(self, error_limit=limit)

    def write_parquet(self, path: Path | Blob | None = None) -> Pipe:
        """End the pipe in a Parquet dataset, at `path` or in the workspace."""
        from airflow_pipeplugin.data.sinks.base import ParquetSink

        return replace(self._without_sink("write_parquet"), sink=ParquetSink(path))

    def write_jsonl(self, path: Path | Blob | None = None) -> Pipe:
        """End the pipe in a JSON Lines dataset, at `path` or in the workspace."""
        from airflow_pipeplugin.data.sinks.base import JsonlSink

        return replace(self._without_sink("write_jsonl"), sink=JsonlSink(path))

    def run(self, *, workers: int = 1, workspace: Path | None = None, run_id: str | None = None) -> Dataset:
        """Run the pipe as a job of one task. The same `run_id` resumes."""
        with collector_paused():
            from airflow_pipeplugin.job import Job

        if self.sink is None:
            raise ValueError("this pipe has no sink: end it with write_parquet() or write_jsonl(), or iterate over it")
        name = "pipe"
        if self.remembers and self.sink.path is not None:  # pipes that fill different folders must not share a memory
            name += f"-{zlib.crc32(str(self.sink.path).encode()):08x}"
        job = Job(name)
        job.download.add("dataset", self, workers=workers)
        dataset: Dataset = job.run(workspace=workspace, run_id=run_id)["dataset"]
        return dataset

    def __iter__(self) -> Iterator[Any]:
        """The records, worked out in this process. A sink is not written."""
        with closing(replace(self, sink=None).open(Setting())) as stream:
            yield from stream

    def open(self, setting: Setting, state: dict[str, Any] | None = None) -> Feeding | Writing:
        """Start a pass, or carry on from a saved one."""
        with collector_paused():
            from airflow_pipeplugin.data.engine.streams import Feeding, Writing

        return (Feeding if self.sink is None else Writing)(self, setting, state)

    @property
    def inputs(self) -> tuple[Pipe, ...]:
        """The pipes that this one mixes."""
        return tuple(self.source.pipes) if isinstance(self.source, Mix) else ()

    @property
    def remembers(self) -> bool:
        """Whether the result depends on what the task took in other runs."""
        return (
            getattr(self.source, "only_new", False)
            or any(isinstance(stage, Dedup) and stage.across_runs for stage in self.stages)
            or any(pipe.remembers for pipe in self.inputs)
        )

    def source_paths(self) -> list[Any]:
        """Every path that is read, as it was given."""
        return list(self.source.paths)

    def blob_names(self) -> list[str]:
        """The blobs that paths and `args` name."""
        values = list(self.source.paths)
        for call in self.calls():
            values += [*call.args, *leaves(call.kwargs)]
        names = [value.name for value in values if isinstance(value, Blob)]
        return list(dict.fromkeys([name for pipe in self.inputs for name in pipe.blob_names()] + names))

    def calls(self) -> list[Call]:
        """The calls that build this pipe."""
        skip = [] if self.error_limit is None else [Call("skip_errors", (self.error_limit,), {})]
        return [*map(_call, [self.source, *self.stages]), *skip, *([] if self.sink is None else [_call(self.sink)])]

    def shard_problem(self) -> str | None:
        """Why the pipe cannot be cut into shards, if it cannot."""
        ordered = [stage.name for stage in self.stages if stage.order_dependent and not isinstance(stage, Dedup)]
        if self.inputs:
            ordered.insert(0, "mix")
        if not ordered:
            return None
        return f"{ordered[0]} depends on the order of all records, so it cannot be sharded; move it to a following task"

    def _then(self, stage: Stage, args: Args = None) -> Pipe:
        if args:
            if not isinstance(args, Mapping) or stage.function() is None:
                raise TypeError(f"{stage.name}: args is a dict of keyword arguments for a function or a class")
            stage = replace(stage, args=dict(args))
        return replace(self._without_sink(stage.name), stages=(*self.stages, stage))

    def _without_sink(self, call: str) -> Pipe:
        if self.sink is not None:
            raise ValueError(f"{call} cannot follow {self.sink.name}: a sink ends its pipe")
        return self


def _call(part: Any) -> Call:
    """A source, stage or sink as a call: its keyword-only fields are the options."""
    args, kwargs = [], {}
    for field in fields(part):
        value = getattr(part, field.name)
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if type(value) is type(default) and value == default:
            continue
        if field.kw_only:
            kwargs[field.name] = value
        else:
            args.append(value[0] if field.name == "paths" and len(value) == 1 else value)
    return Call(part.name, tuple(args), kwargs)
