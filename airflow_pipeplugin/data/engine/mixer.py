"""The inlet that draws records from several flows, by weight, until the first or all have run out."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from airflow_pipeplugin.data.block import Block, Place
from airflow_pipeplugin.data.engine.flow import Flow, Inlet, Output
from airflow_pipeplugin.data.engine.layout import round_up
from airflow_pipeplugin.data.engine.parcel import Carried, unwrap
from airflow_pipeplugin.data.engine.work import Item
from airflow_pipeplugin.workers.seeds import derive

FIRST_RECORDS = 8  # chunks start small and grow, since nobody knows how long the mix is
MOST_RECORDS = 512


class _Tap:
    """Reads one input ahead, a record at a time."""

    def __init__(self, flow: Flow, used: int) -> None:
        self.flow, self.dry = flow, flow.done
        self.used = used  # records drawn from the output now open
        self.finished: list[Output] = []
        self._open: tuple[Output, Block] | None = None

    def draw(self, into: Block, places: list[Place]) -> None:
        """Add the next record, and before it the rejections that lie before it."""
        while not self.dry:
            output, block = self._open = self._open or self._next()
            while block.bad and block.bad[-1].origin <= self.used:
                into.bad.append(replace(block.bad.pop(), origin=len(places)))
            if self.used < len(block):
                into.data.append(block.data[self.used])
                places.append(block.locate(self.used))
                self.used += 1
                return
            self.finished.append(output)
            self.dry = output.result.last and not output.result.failed
            self._open, self.used = None, 0

    def _next(self) -> tuple[Output, Block]:
        output = next(self.flow.outputs)
        block = unwrap(output.result.value)
        block.data = block.records()
        block.bad = [bad for bad in reversed(block.bad) if bad.origin >= self.used]
        return output.without_value(), block


class Mixer(Inlet):
    bad_is_skipped = True

    def __init__(
        self,
        flows: Sequence[Flow],
        weights: Sequence[float],
        seed: int,
        state: dict[str, Any] | None,
        *,
        grain: int,
        until_first: bool,
    ) -> None:
        self.upstream, self._weights, self._seed = flows, weights, seed
        self._grain, self._has_ended = grain, any if until_first else all
        self._position: int = state["position"] if state else 0
        self._used: list[int] = list(state["used"]) if state else [0] * len(flows)
        self._drawn: deque[list[tuple[list[Output], int]]] = deque()  # for each item ahead, how far each input came

    def reader(self) -> Carried:
        return Carried()

    def items(self) -> Iterator[Item]:
        taps = [_Tap(flow, used) for flow, used in zip(self.upstream, self._used, strict=True)]
        position = self._position
        while not self._has_ended(tap.dry for tap in taps):
            places: list[Place] = []
            block = Block([], (), places.__getitem__)
            try:
                self._fill(block, places, taps, position)
            except Exception:
                yield Item((position, 0), replace(block, origins=range(len(places))), cut_short=True)
                raise
            self._drawn.append([(tap.finished, tap.used) for tap in taps])
            for tap in taps:
                tap.finished = []
            yield Item((position, 0), replace(block, origins=range(len(places))))
            position += 1

    def _fill(self, block: Block, places: list[Place], taps: list[_Tap], position: int) -> None:
        count = round_up(min(FIRST_RECORDS + position, MOST_RECORDS), self._grain)
        generator = random.Random(derive(self._seed, "mix", position))
        while len(places) < count and not self._has_ended(tap.dry for tap in taps):
            weights = [0 if tap.dry else weight for tap, weight in zip(taps, self._weights, strict=True)]
            for tap in generator.choices(taps, weights, k=count - len(places)):
                tap.draw(block, places)
                if tap.dry:
                    break

    def commit(self, item: Item) -> None:
        if item.cut_short:  # a `take` ended the data within it
            return
        for number, (outputs, used) in enumerate(self._drawn.popleft()):
            for output in outputs:
                self.upstream[number].commit(output)
            self._used[number] = used
        self._position += 1

    def state(self) -> dict[str, Any]:
        inputs = dict(enumerate(flow.state() for flow in self.upstream))
        return {"position": self._position, "used": list(self._used), "inputs": inputs}

    def fraction(self, within: float = 0) -> float | None:
        known = [fraction for flow in self.upstream if (fraction := flow.fraction()) is not None]
        return sum(known) / len(known) if len(known) == len(self.upstream) else None
