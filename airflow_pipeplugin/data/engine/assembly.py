"""Builds a pipe's flows, and holds what they share: the frozen inputs and the memory of other runs."""

import os
from collections.abc import Iterable, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from airflow_pipeplugin.data.engine import probing
from airflow_pipeplugin.data.engine.barrier import Barrier
from airflow_pipeplugin.data.engine.cursor import Cursor
from airflow_pipeplugin.data.engine.flow import Flow, Inlet
from airflow_pipeplugin.data.engine.layout import FINE_CHUNK_BYTES, Segment, fills_a_window, grain_of
from airflow_pipeplugin.data.engine.limit import Limit
from airflow_pipeplugin.data.engine.memory import Memory
from airflow_pipeplugin.data.engine.mixer import Mixer, baling
from airflow_pipeplugin.data.engine.places import Places
from airflow_pipeplugin.data.engine.rolling import Rolling
from airflow_pipeplugin.data.engine.work import SENDING, Finish, Step
from airflow_pipeplugin.data.sources.base import Chunks, Source
from airflow_pipeplugin.data.sources.file_source import FileSource
from airflow_pipeplugin.data.sources.items import Items
from airflow_pipeplugin.data.sources.torch_style import IndexedChunks, IterableChunks, TorchStyle
from airflow_pipeplugin.data.stages.base import Decider, Scan, Stage, any_function
from airflow_pipeplugin.data.stages.dedup import Dedup
from airflow_pipeplugin.data.stages.mix import Mix
from airflow_pipeplugin.data.stages.shuffle import Shuffle
from airflow_pipeplugin.data.stages.take import Take
from airflow_pipeplugin.data.stream import InputChangedError, Setting
from airflow_pipeplugin.workers.seeds import derive

if TYPE_CHECKING:
    from airflow_pipeplugin.data.pipe import Pipe
    from airflow_pipeplugin.data.stages.seen import Seen

State = dict[str, Any]


class Assembly:
    """One pipe, or one input of a mix. `label` names it in the state and in the memory of other runs."""

    def __init__(
        self, pipe: Pipe, setting: Setting, state: State | None, *, label: str = "", outer: Assembly | None = None
    ) -> None:
        # Arrow reads this as it is imported. Its own allocator is no faster here, and holds 20 MB more in each worker.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        self.pipe, self.setting, self._label = pipe, setting, label
        self._whole: Pipe = outer._whole if outer else pipe
        skipping = pipe.error_limit is not None or (outer is not None and outer.limit.skipping)
        self.limit: Limit = Limit(pipe.error_limit, skipping)
        self.steps = [Step(number, stage) for number, stage in enumerate(pipe.stages)]
        self._frozen: State = outer._frozen if outer else dict(state["frozen"] if state else {})
        # Only a task that ends in a sink is sure to find its staged files again.
        self._lasting = setting if self._whole.sink else replace(setting, parts=None)
        self.places: Places = outer.places if outer else Places()
        self._inputs: dict[int, Assembly] = {}
        self._seen: dict[str, Seen] = {}
        self._chunks: Chunks | None = None
        self._memory: Memory | None = outer._memory if outer else None
        if outer is None and pipe.remembers and setting.memory is not None:
            self._memory = Memory(setting.memory, setting, state["memory"] if state else None)

    def state(self) -> State:
        return {"frozen": self._frozen, "memory": self._memory.known if self._memory else None}

    def flow(self, finish: Finish, state: State | None, steps: Sequence[Step] | None = None) -> Flow:
        """The flow that ends the pipe, or that ends the given first steps of it."""
        segment = self.segment(finish, steps)
        inlet = self._inlet(segment, finish, state["inlet"] if state else None)
        setting = self._lasting
        stays_here = segment.feeds and not segment.shuffle and isinstance(self._chunks, IterableChunks)
        if (finish.passes_on or stays_here) and not segment.calls_functions:
            # Its records go to this process anyway. A large shuffle is worth a worker; a second would read it all too.
            is_large = segment.shuffle and self._chunks and fills_a_window(self._chunks)
            setting = replace(setting, workers=1 if is_large and setting.workers else 0)
        limit = replace(self.limit, whole=steps is None)
        return Flow(
            inlet, segment.steps, finish, setting, state, limit=limit, find=self.places.find, make_decider=self.decider
        )

    def segment(self, finish: Finish, steps: Sequence[Step] | None = None) -> Segment:
        steps = self.steps if steps is None else steps
        return Segment.last_of(steps, feeds=not finish.writes, skipping=self.limit.skipping)

    def units(self, segment: Segment, finish: Finish, *, verify: bool = True) -> Chunks | None:
        """The source's chunks as the segment wants them. None if it shuffles, and they must be staged for that."""
        source = self.pipe.source
        assert not isinstance(source, Mix)
        if self._chunks is None:
            fresh = self._label not in self._frozen
            if fresh:
                self._frozen[self._label] = {"listing": self._freeze(source)}
            listing, arrow = self._frozen[self._label]["listing"], segment.wants_tables(finish.arrow)
            chunks = source.open(listing, self.setting, verify=verify and not fresh, arrow=arrow)
            self._chunks = self.places.deferred(chunks, self._label)
        if isinstance(self._chunks, IterableChunks):
            self._chunks.grain = segment.grain
        if isinstance(self._chunks, IndexedChunks):
            return segment.regroup_samples(self._chunks, self.setting.seed)
        # Several workers read each window, which only the sources that run none of the user's code can afford.
        if not (segment.regroups and self._chunks.seekable and isinstance(source, (FileSource, Items))):
            return None if segment.shuffle else self._chunks
        frozen = self._frozen[self._label]
        density = frozen.get("density") or probing.density(self._chunks)
        units = segment.regroup(self._chunks, density, self.setting.seed)
        if "density" not in frozen:
            frozen |= {"density": density, "units": len(units)}
        if frozen.get("units") != len(units):  # a position would now stand for other records
            raise InputChangedError("the pipe, or this release, cuts the input into other units of work than before")
        return units

    def decider(self, step: Step, state: Any) -> Decider:
        assert isinstance(step.stage, Scan)
        decider = step.stage.decider(state, self._lasting)
        if isinstance(step.stage, Dedup) and step.stage.across_runs and self._memory:
            earlier = sum(isinstance(stage, Dedup) and stage.across_runs for stage in self.pipe.stages[: step.number])
            label = f"{self._label}keys{earlier}"
            self._seen[label] = seen = cast("Seen", decider)
            seen.elsewhere = self._memory.elsewhere(label)
        return decider

    def remember(self) -> None:
        """Tell later runs what this one took."""
        if self._memory:
            self._memory.take(self._takings())

    def _takings(self) -> dict[str, Iterable[bytes]]:
        pages: dict[str, Iterable[bytes]] = {label: seen.pages() for label, seen in self._seen.items()}
        for assembly in self._inputs.values():
            pages |= assembly._takings()
        if not isinstance(self.pipe.source, Mix):
            identities = self.pipe.source.identities(self._frozen[self._label]["listing"])
            pages[f"{self._label}files"] = [b"".join(identities)]
        return pages

    def _freeze(self, source: Source) -> Any:
        setting, whole = self.setting, self._whole
        if whole.sink and (folder := whole.sink.folder(setting)):
            setting = replace(setting, sink_url=folder.url)
        if any(isinstance(stage, Shuffle) for stage in self.pipe.stages):
            setting = replace(setting, largest_chunk=FINE_CHUNK_BYTES)
        if not any_function((*self.pipe.stages, *whole.stages)):
            setting = replace(setting, smallest_chunk=FINE_CHUNK_BYTES)
        freeze = partial(self._memory.freeze, source, f"{self._label}files") if self._memory else source.freeze
        while True:
            listing = freeze(setting)
            larger = probing.chunk_for_full_calls(source, listing, setting, grain_of(self.pipe.stages))
            if not larger and whole.sink and whole.sink.arrow:
                larger = probing.chunk_for_wide_records(source, listing, setting)
            if not larger:
                return listing
            setting = replace(setting, smallest_chunk=larger)

    def _inlet(self, segment: Segment, finish: Finish, state: State | None) -> Inlet:
        source = self.pipe.source
        if not (isinstance(source, Mix) or segment.before) and (units := self.units(segment, finish)) is not None:
            return Cursor(units, state)
        if segment.shuffle and _may_be_endless(self.pipe, [step.stage for step in segment.before], self.setting):
            flow = self.flow(SENDING, state["flow"] if state else None, segment.before)
            return Rolling(flow, segment.shuffle.window, segment.grain, self.setting.seed, state)
        if segment.shuffle:
            return Barrier(partial(self.flow, steps=segment.before), segment, self.setting, state)
        assert isinstance(source, Mix)
        return self._mixer(source, segment, state)

    def _mixer(self, mix: Mix, segment: Segment, state: State | None) -> Inlet:
        first, small = mix.until == "first", segment.feeds and segment.calls_functions
        flows, weights, finish = list[Flow](), [], baling(len(mix.pipes), small=small)
        for number, (pipe, weight) in enumerate(zip(mix.pipes, mix.weights or [1] * len(mix.pipes), strict=True)):
            if weight:
                setting = replace(self.setting, seed=derive(self.setting.seed, "input", number))
                self._inputs[number] = Assembly(pipe, setting, None, label=f"{self._label}{number}/", outer=self)
                flows.append(self._inputs[number].flow(finish, state["inputs"][len(flows)] if state else None))
                weights.append(weight)
        return Mixer(flows, weights, self.setting.seed, state, grain=segment.grain, until_first=first, small=small)


def _may_be_endless(pipe: Pipe, stages: Sequence[Stage], setting: Setting) -> bool:
    if any(isinstance(stage, Take) for stage in stages):
        return False
    if isinstance(pipe.source, TorchStyle):
        return not isinstance(setting.resolve(pipe.source.dataset), Sized)
    return any(_may_be_endless(inner, inner.stages, setting) for inner in pipe.inputs)
