"""A pass over a dataset that keeps a position: its lanes take turns, whichever workers they run on."""

from collections.abc import Generator
from functools import partial
from typing import Any

from airflow_pipeplugin.data.loader.epoch import Epoch
from airflow_pipeplugin.data.loader.lane import BEGINNING, Start, Step
from airflow_pipeplugin.data.loader.relay import Receiver, Update
from airflow_pipeplugin.workers.tray import Tray


class LaneEpoch(Epoch):
    def begin(self) -> None:
        self._turn: int = self._start["turn"]
        positions = self._start["positions"] or [BEGINNING] * self._start["lanes"]
        self._positions = [dict(position) for position in positions]
        self._receivers = [Receiver(position["worker"]) for position in positions]
        self._trays: dict[int, Tray] = {
            lane: self.pool.open(partial(self._start_of, lane), worker=lane)
            for lane, position in enumerate(positions)
            if not position["ended"]
        }

    def has_next(self) -> bool:
        if any(self._has_batch(lane) for lane in self._rotation()):
            return True
        last = self._await(0) if 0 in self._trays else None  # it may ask for its worker info only as it ends
        return bool(last and last[1].get("consulted")) and any(self._has_batch(lane) for lane in self._trays)

    def state(self) -> dict[str, Any]:
        positions = [self._position_of(lane) for lane in range(len(self._positions))]
        return {**super().state(), "turn": self._turn, "positions": positions}

    def close(self) -> None:
        self._trays = {}  # they lead back here, and would keep the dataset and their batches in memory
        super().close()

    def dataset_states(self) -> list[Any] | None:
        if not self.finished:
            return None
        states = (self._position_of(lane)["worker"] for lane in range(len(self._positions)))
        return [state and state["dataset_state"] for state in states]

    def _generate(self) -> Generator[Any]:
        while lanes := self._rotation():
            lane = lanes[0]
            if not self._await(lane):
                self._trays[lane].check(self._describe)
            step: list[Step] = [self._trays[lane].pop()]
            self._apply(lane, *step[0][1:])
            if lane in self._trays:
                self._prefetch()
                yield step.pop()[0]
        for tray in self._trays.values():  # a lane that was not needed may still have failed to start
            while tray.waiting:
                self.pool.wait()
            tray.check(self._describe)

    @property
    def _stride(self) -> int:
        """Batches to a message."""
        return min(self.pool.stride, self._order.longest_run) if self._order else self.pool.stride

    def _rotation(self) -> list[int]:
        """The lanes in the order of their turns. A dataset that has not asked for its worker info needs only one."""
        if not self._positions[0]["consulted"]:
            return [0] if 0 in self._trays else []
        return sorted(self._trays, key=lambda lane: lane < self._turn)

    def _has_batch(self, lane: int) -> bool:
        """An error counts as a batch: asking for that batch raises it."""
        step = self._await(lane)
        return step is None or not step[1].get("ended")

    def _await(self, lane: int) -> Step | None:
        """The lane's next step, or None if it has failed."""
        tray = self._trays[lane]
        while not tray.messages and not tray.ended:
            self._drive({lane, *self._rotation()} if self.pool.workers else [lane])
            if tray.waiting:
                self.pool.wait()
        step: Step | None = tray.peek()
        return step

    def _prefetch(self) -> None:
        """Keep the workers going while the caller is busy, though not for each of many small batches."""
        if self.pool.workers and self._consumed % self._stride == 0:
            self.pool.collect()
            self._drive(self._rotation())

    def _drive(self, lanes: list[int] | set[int]) -> None:
        for lane in lanes:
            tray = self._trays[lane]
            if tray.question and tray.question.step not in tray.answers:
                tray.answers.clear()  # or they would pile up
                tray.answer(self._indices_from)
            self.pool.read_ahead(tray, self._stride)

    def _indices_from(self, _: object, number: int, __: object) -> Any:
        """Those of a lane's next few batches. A sampler's error becomes the lane's, and so waits its turn."""
        assert self._order
        lanes = len(self._positions)
        run = self._order.run(number, (self._stride - 1) * lanes + 1)[::lanes]
        return run if isinstance(run, list) else run.tolist()

    def _apply(self, lane: int, changes: dict[str, Any], update: Update | None) -> None:
        """A step counts when it is consumed, not when it is prefetched."""
        self._positions[lane].update(changes)
        self._turn = lane + 1
        if update is not None:
            self._receivers[lane].apply(update)
        if changes.get("ended"):
            del self._trays[lane]

    def _position_of(self, lane: int) -> dict[str, Any]:
        return {**self._positions[lane], "worker": self._receivers[lane].state()}

    def _start_of(self, lane: int) -> Start:
        """Also called when the lane's worker has died, and its successor is a new sender."""
        position, start = self._position_of(lane), self._start
        self._receivers[lane] = Receiver(position["worker"])
        carried = start["carried"][lane] if start["carried"] else None
        return Start(lane, self._seed, position, carried, reseed=start["carries"] and start["epoch"] > 0)
