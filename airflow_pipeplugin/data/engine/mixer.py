"""The inlet that draws records from several flows, by weight, until the first or all have run out."""

import random
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from airflow_pipeplugin.data.block import Block, Rejected
from airflow_pipeplugin.data.columns import concat, pick
from airflow_pipeplugin.data.engine.bales import Bale, Sealed, to_bales
from airflow_pipeplugin.data.engine.flow import Flow, Inlet, Output
from airflow_pipeplugin.data.engine.layout import ENOUGH_UNITS
from airflow_pipeplugin.data.engine.parcel import Carried, Gathered
from airflow_pipeplugin.data.engine.work import Finish, Item
from airflow_pipeplugin.data.sources.base import round_up
from airflow_pipeplugin.data.stages.rows import ByIndex
from airflow_pipeplugin.workers.seeds import derive

FIRST_RECORDS = 8  # of a turn; turns start small and grow, since nobody knows how long the mix is
MOST_RECORDS = 512
MOST_TURNS, ENOUGH_BYTES = 16, 1 << 20  # of a chunk
SMALLEST_BALE = 16  # records, unless they are large


def baling(inputs: int, *, small: bool) -> Finish:
    """A bale is a fraction of one input's share of a chunk, since each chunk that has some of it opens it all."""
    share = MOST_RECORDS * (1 if small else MOST_TURNS) // inputs
    return Finish(partial(to_bales, max(SMALLEST_BALE, share // 4)), passes_on=True)


@dataclass
class _Mixture:
    """A chunk as the parent draws it. A worker puts it together."""

    bales: list[Sealed] = field(default_factory=list)
    baled: int = 0  # the records in them, some of which belong to other chunks
    picks: list[int] = field(default_factory=list)  # indexes among those
    bad: list[Rejected] = field(default_factory=list)
    rough_bytes: int = 0

    def __len__(self) -> int:
        return len(self.picks)

    def block(self) -> Block:
        parts = [bale.open() for bale in self.bales]
        records = pick(concat([part.data for part in parts]), self.picks)
        return Block(records, range(len(self)), ByIndex(self.picks, Gathered(parts)), self.bad)


class _Blending(Carried):
    def read(self, chunk: Any) -> Block:
        block: Block = chunk.block()
        return block


class _Tap:
    """Reads one input ahead, a record at a time."""

    def __init__(self, flow: Flow, used: int) -> None:
        self.dry = flow.done
        self._flow = flow
        self._used = used  # records drawn from the output now open
        self._open: Output | None = None
        self._finished: list[Output] = []
        self._shift = self._stop = 0  # from an index in that output to one in the mixture's bales, and how far it holds

    def draw(self, into: _Mixture) -> bool:
        """Add the next record, and before it the rejections that lie before it. False if none is left."""
        if self._used >= self._stop and not self._add_bale(into):
            return False
        into.picks.append(self._used + self._shift)
        self._used += 1
        return True

    def end_chunk(self) -> tuple[list[Output], int]:
        """The outputs that the chunk used up, and how far it came in the next."""
        finished, self._finished, self._stop = self._finished, [], 0
        return finished, self._used

    def _add_bale(self, into: _Mixture) -> bool:
        while not self.dry:
            output = self._open = self._open or next(self._flow.outputs)
            bales: deque[Bale] = output.result.value
            while bales:
                if (bale := bales[0]).start == self._used:
                    into.bad += [replace(bad, origin=len(into)) for bad in bale.bad]
                    into.rough_bytes += bale.rough_bytes
                if self._used < bale.stop:
                    self._shift, self._stop = into.baled - bale.start, bale.stop
                    into.bales.append(bale.sealed)
                    into.baled += bale.stop - bale.start
                    return True
                bales.popleft()
            self._finished.append(output)
            self.dry = output.result.last and not output.result.failed
            self._open, self._used, self._stop = None, 0, 0
        return False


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
        return _Blending()

    def items(self) -> Iterator[Item]:
        taps = [_Tap(flow, used) for flow, used in zip(self.upstream, self._used, strict=True)]
        position = self._position
        while not self._has_ended(tap.dry for tap in taps):
            mixture = _Mixture()
            try:
                following = self._fill(mixture, taps, position)
            except Exception:
                yield Item((position, 0), mixture, cut_short=True)
                raise
            self._drawn.append([tap.end_chunk() for tap in taps])
            yield Item((position, 0), mixture, following)
            position = following

    def _fill(self, mixture: _Mixture, taps: list[_Tap], first: int) -> int:
        """Short records are drawn several turns to a chunk. Returns the next chunk's first turn."""
        for position in range(first, first + min(1 + first // ENOUGH_UNITS, self._most_turns)):
            self._take_turn(mixture, taps, position)
            if mixture.rough_bytes >= ENOUGH_BYTES:
                break
        return position + 1

    def _take_turn(self, mixture: _Mixture, taps: list[_Tap], position: int) -> None:
        count = len(mixture) + round_up(min(FIRST_RECORDS + position, MOST_RECORDS), self._grain)
        generator = random.Random(derive(self._seed, "mix", position))
        while len(mixture) < count and not self._has_ended(tap.dry for tap in taps):
            weights = [0 if tap.dry else weight for tap, weight in zip(taps, self._weights, strict=True)]
            for tap in generator.choices(taps, weights, k=count - len(mixture)):
                if not tap.draw(mixture):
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
