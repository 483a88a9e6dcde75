"""The inlet that draws records from several flows, by weight, until the first or all have run out."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from airflow_pipeplugin.data.block import Block, Record, Rejected
from airflow_pipeplugin.data.engine.flow import Flow, Inlet, Output
from airflow_pipeplugin.data.engine.layout import ENOUGH_UNITS, round_up
from airflow_pipeplugin.data.engine.parcel import Carried, join_pins, pin, unwrap
from airflow_pipeplugin.data.engine.work import Item
from airflow_pipeplugin.workers.seeds import derive

FIRST_RECORDS = 8  # of a turn; turns start small and grow, since nobody knows how long the mix is
MOST_RECORDS = 512
MOST_TURNS, ENOUGH_BYTES = 16, 1 << 20  # of a chunk
SAMPLING = 64  # one record in so many is measured
MEMBERS_MEASURED = 16  # of a list


@dataclass
class _Mixture:
    """A chunk in the making. Places stay pinned, since a `Place` for each record would cost more than mixing it."""

    records: list[Record] = field(default_factory=list)
    files: list[list[str]] = field(default_factory=list)  # those of each record's parcel
    places: list[int] = field(default_factory=list)
    bad: list[Rejected] = field(default_factory=list)

    def block(self) -> Block:
        return Block(self.records, range(len(self.records)), join_pins(self.files, self.places), self.bad)


class _Opened(NamedTuple):
    output: Output
    records: list[Record]
    files: list[str]
    places: Sequence[int]
    bad: list[Rejected]  # the next is last


class _Tap:
    """Reads one input ahead, a record at a time."""

    def __init__(self, flow: Flow, used: int) -> None:
        self.flow, self.dry = flow, flow.done
        self.used = used  # records drawn from the output now open
        self.finished: list[Output] = []
        self._open: _Opened | None = None

    def draw(self, into: _Mixture) -> None:
        """Add the next record, and before it the rejections that lie before it."""
        while not self.dry:
            output, records, files, places, bad = self._open = self._open or self._next()
            used = self.used
            while bad and bad[-1].origin <= used:
                into.bad.append(replace(bad.pop(), origin=len(into.records)))
            if used < len(records):
                into.records.append(records[used])
                into.files.append(files)
                into.places.append(places[used])
                self.used = used + 1
                return
            self.finished.append(output)
            self.dry = output.result.last and not output.result.failed
            self._open, self.used = None, 0

    def _next(self) -> _Opened:
        output = next(self.flow.outputs)
        block = unwrap(output.result.value)
        ahead = [bad for bad in reversed(block.bad) if bad.origin >= self.used]
        pins = pin(block)
        return _Opened(output.without_value(), block.records(), pins.files, pins.places, ahead)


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
        small: bool,
    ) -> None:
        """Records are drawn in turns. With `small` each turn is a chunk; the order is the same either way."""
        self.upstream, self._weights, self._seed = flows, weights, seed
        self._grain, self._has_ended = grain, any if until_first else all
        self._most_turns = 1 if small else MOST_TURNS
        self._position: int = state["position"] if state else 0
        self._used: list[int] = list(state["used"]) if state else [0] * len(flows)
        self._drawn: deque[list[tuple[list[Output], int]]] = deque()  # for each item ahead, how far each input came

    def reader(self) -> Carried:
        return Carried()

    def items(self) -> Iterator[Item]:
        taps = [_Tap(flow, used) for flow, used in zip(self.upstream, self._used, strict=True)]
        position = self._position
        while not self._has_ended(tap.dry for tap in taps):
            mixture = _Mixture()
            try:
                following = self._fill(mixture, taps, position)
            except Exception:
                yield Item((position, 0), mixture.block(), cut_short=True)
                raise
            self._drawn.append([(tap.finished, tap.used) for tap in taps])
            for tap in taps:
                tap.finished = []
            yield Item((position, 0), mixture.block(), following)
            position = following

    def _fill(self, mixture: _Mixture, taps: list[_Tap], first: int) -> int:
        """Short records are drawn several turns to a chunk. Returns the next chunk's first turn."""
        size = 0
        for position in range(first, first + min(1 + first // ENOUGH_UNITS, self._most_turns)):
            start = len(mixture.records)
            self._take_turn(mixture, taps, position)
            size += SAMPLING * sum(map(_rough_bytes, mixture.records[start::SAMPLING]))
            if size >= ENOUGH_BYTES:
                break
        return position + 1

    def _take_turn(self, mixture: _Mixture, taps: list[_Tap], position: int) -> None:
        count = len(mixture.records) + round_up(min(FIRST_RECORDS + position, MOST_RECORDS), self._grain)
        generator = random.Random(derive(self._seed, "mix", position))
        while len(mixture.records) < count and not self._has_ended(tap.dry for tap in taps):
            weights = [0 if tap.dry else weight for tap, weight in zip(taps, self._weights, strict=True)]
            for tap in generator.choices(taps, weights, k=count - len(mixture.records)):
                tap.draw(mixture)
                if tap.dry:
                    break

    def commit(self, item: Item) -> None:
        if item.cut_short:  # a `take` ended the data within it
            return
        for number, (outputs, used) in enumerate(self._drawn.popleft()):
            for output in outputs:
                self.upstream[number].commit(output)
            self._used[number] = used
        self._position = item.mark

    def state(self) -> dict[str, Any]:
        inputs = dict(enumerate(flow.state() for flow in self.upstream))
        return {"position": self._position, "used": list(self._used), "inputs": inputs}

    def fraction(self, within: float = 0) -> float | None:
        known = [fraction for flow in self.upstream if (fraction := flow.fraction()) is not None]
        return sum(known) / len(known) if len(known) == len(self.upstream) else None


def _rough_bytes(value: Any, depth: int = 4) -> int:
    """The same in every process, as the borders of chunks must be. What cannot be measured counts as large."""
    if value is None or isinstance(value, int | float):
        return 8
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict) and depth:
        return sum(8 + _rough_bytes(member, depth - 1) for member in value.values())
    if isinstance(value, list | tuple) and depth:
        step = len(value) // MEMBERS_MEASURED + 1
        return step * sum(_rough_bytes(member, depth - 1) for member in value[::step])
    return ENOUGH_BYTES
