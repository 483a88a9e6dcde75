"""The inlet that stages all that a flow makes, so that it can then be read in any order."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from airflow_pipeplugin.data.block import Block
from airflow_pipeplugin.data.engine.cursor import Cursor
from airflow_pipeplugin.data.engine.flow import Flow, Inlet
from airflow_pipeplugin.data.engine.layout import Segment
from airflow_pipeplugin.data.engine.parcel import unwrap, wrap
from airflow_pipeplugin.data.engine.work import Finish, Item, Position, Reader
from airflow_pipeplugin.data.sources.base import Chunks
from airflow_pipeplugin.data.spill import SpillFile, read_spill, write_spill
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.state.storage import Storage

log = logging.getLogger(__name__)

Spill = tuple[SpillFile, int]  # a chunk's file, and how many records it holds


def spilling(setting: Setting) -> Finish:
    return Finish(partial(_spill, _for_workers(setting)), writes=True)


def _spill(setting: Setting, block: Block) -> Spill | None:
    return (write_spill(wrap(block), setting), len(block)) if len(block) or block.bad else None


def _for_workers(setting: Setting) -> Setting:
    return Setting(parts=setting.parts, generation=setting.generation, allow_pickle=setting.allow_pickle)


class Spilled(Chunks):
    def __init__(self, files: Sequence[Spill], setting: Setting) -> None:
        self._files, self._setting = [staged for staged, _ in files], _for_workers(setting)

    def __len__(self) -> int:
        return len(self._files)

    def weight(self, piece: int) -> int:
        return self._files[piece][1]

    def read(self, chunk: int) -> Block:
        return unwrap(read_spill(self._files[chunk], self._setting))

    def describe(self, chunk: int) -> str:
        return f"the staged file {self._files[chunk][0]}"


class Barrier(Inlet):
    """`open_flow(finish, state)` makes the flow before the barrier, and `segment` is what follows it."""

    bad_is_skipped = True

    def __init__(
        self,
        open_flow: Callable[[Finish, dict[str, Any] | None], Flow],
        segment: Segment,
        setting: Setting,
        state: dict[str, Any] | None,
    ) -> None:
        self._segment = segment
        self._scratch = None
        if setting.parts is None:
            from tempfile import TemporaryDirectory

            self._scratch = TemporaryDirectory(prefix="pipeplugin-")
            setting = replace(setting, parts=Storage.at(self._scratch.name))
        self._setting = setting
        if state and not self._is_staged(state["files"]):
            log.info("The records that were staged for a shuffle are gone, so they are staged again")
            state = {**state, "flow": None, "files": []}
        self._flow = open_flow(spilling(setting), state["flow"] if state else None)
        self.upstream = [self._flow]
        self._files: list[Spill] = list(state["files"]) if state else []
        self._position: dict[str, Any] | None = state["position"] if state else None

    def prepare(self) -> bool:
        if self._flow.done:
            return False
        if not super().prepare():
            output = next(self._flow.outputs)
            self._flow.commit(output)
            if output.result.value is not None:
                self._files.append(output.result.value)
        return True

    def reader(self) -> Reader:
        return self._cursor.reader()

    def items(self) -> Iterator[Item]:
        return self._cursor.items()

    def commit(self, item: Item) -> None:
        self._cursor.commit(item)
        self._position = self._cursor.state()

    def read_again(self, position: Position) -> Block:
        return self._cursor.read_again(position)

    def state(self) -> dict[str, Any]:
        return {"flow": self._flow.state(), "files": self._files, "position": self._position}

    def fraction(self, within: float = 0) -> float | None:
        staged = self._flow.fraction()
        served = self._cursor.fraction(within) if self._flow.done else 0
        return None if staged is None or served is None else (staged + served) / 2

    def close(self) -> None:
        super().close()
        if self._scratch:
            self._scratch.cleanup()

    @cached_property
    def _cursor(self) -> Cursor:
        density = max(1, sum(records for _, records in self._files) // max(len(self._files), 1))
        chunks = self._segment.regroup(Spilled(self._files, self._setting), density, self._setting.seed)
        return Cursor(chunks, self._position)

    def _is_staged(self, files: Sequence[Spill]) -> bool:
        return not files or {name for (name, _), _ in files} <= set(self._setting.staging.list())
