"""The inlet that shuffles a flow which may never end, and so cannot be staged: one window after another."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from typing import Any

from airflow_pipeplugin.data.block import Block
from airflow_pipeplugin.data.engine.flow import Flow, Inlet, Output
from airflow_pipeplugin.data.engine.layout import FEED_RECORDS
from airflow_pipeplugin.data.engine.parcel import Carried, pin, unwrap
from airflow_pipeplugin.data.engine.windows import Window
from airflow_pipeplugin.data.engine.work import Item
from airflow_pipeplugin.workers.seeds import derive

WINDOW_RECORDS = 10_000


class Rolling(Inlet):
    """The flow is committed only when a whole window has been delivered, so a retry fills that window again."""

    bad_is_skipped = True

    def __init__(self, flow: Flow, window: int | None, grain: int, seed: int, state: dict[str, Any] | None) -> None:
        self.upstream, self._flow = [flow], flow
        self._size, self._grain, self._seed = window or WINDOW_RECORDS, grain, seed
        self._window: int = state["window"] if state else 0
        self._slice: int = state["slice"] if state else 0
        self._filled: deque[tuple[list[Output], int]] = deque()  # each window ahead: its outputs and slices

    def reader(self) -> Carried:
        return Carried()

    def items(self) -> Iterator[Item]:
        number, start, ended = self._window, self._slice, self._flow.done
        while not ended:
            outputs, blocks = self._fill()
            window = Window(blocks, derive(self._seed, "shuffle", number))
            slices = max(1, ceil(sum(map(len, blocks)) / max(FEED_RECORDS, self._grain)))
            self._filled.append((outputs, slices))
            for index in range(start, slices):
                block = window.slice(index, slices, self._grain)
                yield Item((number, index), replace(block, locate=pin(block.origins, block.locate)))
            number, start, ended = number + 1, 0, outputs[-1].result.last

    def commit(self, item: Item) -> None:
        self._slice += 1
        if self._slice == self._filled[0][1]:
            for output in self._filled.popleft()[0]:
                self._flow.commit(output)
            self._window, self._slice = self._window + 1, 0

    def state(self) -> dict[str, Any]:
        return {"flow": self._flow.state(), "window": self._window, "slice": self._slice}

    def fraction(self, within: float = 0) -> float | None:
        return self._flow.fraction()

    def _fill(self) -> tuple[list[Output], list[Block]]:
        outputs, blocks, records = [], [], 0
        for output in self._flow.outputs:
            outputs.append(output.without_value())
            blocks.append(unwrap(output.result.value))
            records += output.result.records
            if records >= self._size and not output.result.failed:
                break
        return outputs, blocks
