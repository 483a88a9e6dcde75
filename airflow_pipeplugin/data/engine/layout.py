"""Where stages run, and in what units of work. All of it depends only on the pipe and its input."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import cast

from airflow_pipeplugin.data.engine.windows import Windows
from airflow_pipeplugin.data.engine.work import Step
from airflow_pipeplugin.data.sources.base import Chunks, round_up
from airflow_pipeplugin.data.sources.torch_style import IndexedChunks
from airflow_pipeplugin.data.stages.base import Stage, any_function
from airflow_pipeplugin.data.stages.batch import Batch
from airflow_pipeplugin.data.stages.dedup import Dedup
from airflow_pipeplugin.data.stages.functions import Filter, Map
from airflow_pipeplugin.data.stages.map_batches import MapBatches
from airflow_pipeplugin.data.stages.shuffle import Shuffle
from airflow_pipeplugin.data.stages.split import Split
from airflow_pipeplugin.data.stages.take import Take
from airflow_pipeplugin.data.stream import LARGE_CHUNK_BYTES
from airflow_pipeplugin.workers.seeds import derive

WINDOW_BYTES = 32 << 20
WINDOW_CHUNKS = 512
FEWEST_CHUNKS = 16
FINE_CHUNK_BYTES = 256 << 10  # a window of these draws on many places of a sorted file, and they still cost little
FEED_RECORDS = 256  # a function may turn a short record, such as a path, into a large one
MOST_CALLS = 4  # of map_batches, in a unit of work that is made of several chunks
CALLS_A_WINDOW = 16  # the last call of map_batches on a window is short, so a window has many
ENOUGH_UNITS = 64  # to keep every worker busy


@dataclass(frozen=True)
class Segment:
    """The steps that one flow runs, and the shuffle and the steps that come before them."""

    steps: list[Step]
    shuffle: Shuffle | None = None
    before: Sequence[Step] = ()
    feeds: bool = False  # its records go to the parent, not to storage

    @classmethod
    def last_of(cls, steps: Sequence[Step], *, feeds: bool, skipping: bool) -> Segment:
        before, after = list(steps), list[Step]()
        while before and not isinstance(before[-1].stage, Shuffle):
            after.insert(0, before.pop())
        if not before:
            return cls(_taking_early(after, skipping), feeds=feeds)
        shuffle = cast(Shuffle, before.pop().stage)
        while before and isinstance(before[-1].stage, (Map, Filter, Split)):  # these do not care about order
            after.insert(0, before.pop())
        return cls(_taking_early(after, skipping), shuffle, before, feeds)

    @property
    def calls_functions(self) -> bool:
        return any_function(step.stage for step in self.steps)

    @property
    def regroups(self) -> bool:
        return bool(self.shuffle or self.grain > 1 or (self.feeds and self.calls_functions))

    @property
    def grain(self) -> int:
        return grain_of(step.stage for step in self.steps)

    def wants_tables(self, finish_wants: bool) -> bool:
        for _, stage in self.steps:
            if stage.function() or not isinstance(stage, (Take, Dedup, Split)):
                return isinstance(stage, MapBatches) and stage.format == "arrow"
        return finish_wants

    def regroup(self, chunks: Chunks, density: int, seed: int) -> Chunks:
        """The units of work, given that a chunk has about `density` records."""
        records, grain = self._unit_records(len(chunks), density), self.grain
        if self.shuffle:
            width = _window_width(chunks, density, self.shuffle.window)
            if not self.calls_functions:  # the chunks are small only so that they mix well
                records *= max(1, min(LARGE_CHUNK_BYTES // _usual_weight(chunks), len(chunks) // ENOUGH_UNITS))
            slices = max(1, width * density // records)
            return Windows(chunks, width=width, slices=slices, grain=grain, seed=derive(seed, "shuffle"))
        wanted = min(CALLS_A_WINDOW * grain // density, LARGE_CHUNK_BYTES // _usual_weight(chunks))
        width = max(1, records // density, wanted if grain > 1 else 1)
        slices = ceil(width * density / records)
        return chunks if width == slices == 1 else Windows(chunks, width=width, slices=slices, grain=grain)

    def regroup_samples(self, chunks: IndexedChunks, seed: int) -> Chunks:
        """An indexed dataset gives any sample on its own, so it needs no window."""
        return IndexedChunks(chunks.dataset, grain=self.grain, seed=derive(seed, "shuffle") if self.shuffle else None)

    def _unit_records(self, chunks: int, density: int) -> int:
        records, grain = density, self.grain
        if self.feeds and self.calls_functions:
            sizes = [stage.size for _, stage in self.steps if isinstance(stage, Batch)]
            records = min(records, max([FEED_RECORDS, *sizes]))
        if records < grain:
            return grain * max(1, min(chunks * density // (grain * ENOUGH_UNITS), MOST_CALLS))
        return round_up(records, grain)


def grain_of(stages: Iterable[Stage]) -> int:
    """Units of work are cut at multiples of this many records, so that the calls of `map_batches` are full."""
    return max([1, *(stage.size or 1 for stage in stages if isinstance(stage, MapBatches))])


def fills_a_window(chunks: Chunks) -> bool:
    return len(chunks) * _usual_weight(chunks) >= WINDOW_BYTES


def _usual_weight(chunks: Chunks) -> int:
    sample = range(0, len(chunks), 1 + len(chunks) // 1000)
    return max(1, sum(map(chunks.weight, sample)) // max(len(sample), 1))


def _window_width(chunks: Chunks, density: int, records: int | None) -> int:
    """How many chunks a shuffle mixes at a time."""
    usual = min(WINDOW_CHUNKS, max(2, WINDOW_BYTES // _usual_weight(chunks)))
    width = usual if records is None else max(min(usual, FEWEST_CHUNKS), ceil(records / density))
    return max(1, min(width, len(chunks)))


def _taking_early(steps: list[Step], skipping: bool) -> list[Step]:
    """Move each `take` ahead of the maps before it, which then run only on what is taken."""
    ordered: list[Step] = []
    for step in steps:
        at = len(ordered)
        while isinstance(step.stage, Take) and not skipping and at and isinstance(ordered[at - 1].stage, Map):
            at -= 1
        ordered.insert(at, step)
    return ordered
