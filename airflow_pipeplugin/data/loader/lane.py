"""A lane, as a worker runs it: one copy of a dataset that keeps a position, read from start to end."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple

from airflow_pipeplugin.data.loader.datasets import is_stateful, load, private_copy, rest_of, saved
from airflow_pipeplugin.data.loader.digest import digest
from airflow_pipeplugin.data.loader.loan import Loan
from airflow_pipeplugin.data.loader.recipe import Recipe
from airflow_pipeplugin.data.loader.relay import Sender, Update
from airflow_pipeplugin.data.loader.worker_init import may_shard
from airflow_pipeplugin.data.stream import InputChangedError
from airflow_pipeplugin.workers.info import WorkerInfo, set_worker_info
from airflow_pipeplugin.workers.protocol import PULSE, Ask
from airflow_pipeplugin.workers.seeds import capture_globals, restore_globals, seed_at, seed_worker
from airflow_pipeplugin.workers.sharing import nothing_shared

_PULSE_SECONDS = 0.1

# A lane's position. `consulted`: it may differ from other lanes. `digest`: of its batches, to check a replay.
# `worker` and `generators` stay None unless the dataset or its iterator has a state.
BEGINNING = {"batches": 0, "ended": False, "consulted": False, "digest": 0, "generators": None, "worker": None}

# What a lane yields: a batch (None at the end), the fields of its position that changed, and an update of `worker`.
Step = tuple[Any, dict[str, Any], Update | None]


class Start(NamedTuple):
    id: int
    seed: int
    position: dict[str, Any]
    carried: Any  # the dataset's state at the end of the last epoch
    reseed: bool  # `worker_init_fn` belongs to an earlier epoch, so it must leave no mark on this one's generators


@dataclass
class LaneWork:
    """To its dataset a lane is a worker, with its own copy, seed and info."""

    recipe: Recipe
    lanes: int
    indexed: bool
    batch_size: int | None
    drop_last: bool
    alone: bool  # the first run had no workers, so the dataset is never shown worker info
    crowded: bool  # lanes cannot use their process's dataset, which other lanes or the caller need as it is
    reused: bool  # the process's dataset must serve another epoch
    loan: Loan | None  # the lane reads the caller's own dataset

    def make_work(self) -> LaneWork:
        self._init = None if self.alone else self.recipe.worker_init_fn  # until it has run
        self.sharded = False  # by `worker_init_fn`
        return self

    def __call__(self, start: Start) -> Generator[Any, Any]:
        dataset = private_copy(self.recipe.dataset) if self.crowded else self.recipe.dataset
        seed_worker(start.seed, start.id)
        if init := self._init:
            self._init, info = None, self.introduce(start, dataset)
            init(start.id)
            self.sharded = bool(info.consulted - {"seed"}) or may_shard(init)
            if start.reseed:
                seed_worker(start.seed, start.id)
        lane = _Lane(self, start, dataset)
        return lane.fetch() if self.indexed else lane.read()

    def introduce(self, start: Start, dataset: Any) -> WorkerInfo:
        info = WorkerInfo(start.id, self.lanes, start.seed, dataset)
        set_worker_info(None if self.alone else info)
        return info


class _Lane:
    def __init__(self, work: LaneWork, start: Start, dataset: Any) -> None:
        self._work, self._start, self._original = work, start, dataset
        self._carried = None if work.loan and work.loan.up_to_date else start.carried
        self._loaded = False
        self._position: dict[str, Any] = {**start.position, "worker": None}
        self._sender = Sender()
        self._iterator: Any = None
        self._exhausted = False

    def fetch(self) -> Generator[Ask | Step, Any]:
        """Every nth batch of an indexed dataset, whose indices only the parent knows."""
        start, lanes = self._start, self._work.lanes
        self._open(start.position["worker"]["dataset_state"] if start.position["worker"] else self._carried)
        number = start.id + lanes * start.position["batches"]
        while run := (yield Ask(number, None)):
            for indices in run:
                seed_at(start.seed, number)
                yield self._step(self._work.recipe.batch(self._dataset, indices))
                number += lanes
        yield self._step(None, ended=True)

    def read(self) -> Generator[object]:
        position = self._start.position
        if position["worker"]:
            self._restore(position["worker"])
            samples = self._next_samples()
        elif position["batches"]:
            yield from self._replay(position["batches"])
            samples = self._next_samples()
        else:
            samples = self._begin()
        while samples:
            yield self._step(self._collate(samples))
            samples = self._next_samples()
        if self._work.loan and self._loaded:  # some datasets start each iteration at the state that they were given
            load(self._dataset, saved(self._dataset))
        yield self._step(None, ended=True)

    def _open(self, state: Any) -> None:
        """A dataset that will be needed from its start again is left as it is, unless it can be rewound."""
        needed = self._work.reused or self._start.carried is not None
        self._dataset = self._original
        if self._work.loan:
            self._work.loan.up_to_date = True
        elif needed and is_stateful(self._original):
            self._dataset = private_copy(self._original)
        self._info = self._work.introduce(self._start, self._dataset)
        self._loaded |= state is not None
        load(self._dataset, state)

    def _iterate(self, state: Any) -> None:
        self._open(state)
        self._iterator, self._exhausted = iter(self._dataset), False
        self._samples: Iterator[Any] = rest_of(self._iterator)
        if self._start.id and not self._work.sharded and not self._start.position["worker"]:
            # What comes before the dataset asks which worker it is, the first lane has given already.
            self._samples = (sample for sample in rest_of(self._iterator) if self._info.consulted)

    def _begin(self) -> list[Any]:
        """Go on from the end of the last epoch. If the dataset says only that it is used up, start it afresh."""
        generators, loan = capture_globals(), self._work.loan
        goes_on = self._carried is not None or bool(loan and loan.up_to_date)
        self._iterate(self._carried)
        if (samples := self._next_samples()) or not goes_on:
            return samples
        restore_globals(generators)
        if loan:
            self._iterate(None)  # a state that was loaded may have held for one iteration only
            if samples := self._next_samples():
                return samples
            restore_globals(generators)
            loan.rewind()
        self._iterate(None)
        return self._next_samples()

    def _restore(self, state: dict[str, Any]) -> None:
        self._iterate(state["dataset_state"])
        fetcher = state["fetcher_state"]
        load(
            self._iterator, state["dataset_state"] if self._iterator is self._dataset else fetcher["dataset_iter_state"]
        )
        self._exhausted = fetcher["fetcher_ended"]
        restore_globals(self._start.position["generators"])

    def _replay(self, batches: int) -> Iterator[object]:
        self._iterate(None)
        seen, pulsed = 0, monotonic()
        with nothing_shared():
            for _ in range(batches):
                if samples := self._next_samples():
                    seen = digest(self._collate(samples), seen)
                if monotonic() - pulsed > _PULSE_SECONDS:
                    pulsed = monotonic()
                    yield PULSE
        if seen != self._position["digest"]:
            raise InputChangedError(
                f"{type(self._dataset).__name__} has no state_dict(), so its first {batches} batches were read again, "
                "and they differ from those read before. Make it repeatable, or give it state_dict() and "
                "load_state_dict()."
            )

    def _next_samples(self) -> list[Any]:
        size = self._work.batch_size or 1
        samples = [] if self._exhausted else list(islice(self._samples, size))
        self._exhausted = len(samples) < size
        return [] if self._exhausted and self._work.drop_last else samples

    def _collate(self, samples: list[Any]) -> Any:
        return self._work.recipe.collate(samples if self._work.batch_size else samples[0])

    def _step(self, batch: Any, ended: bool = False) -> Step:
        work, position, update = self._work, self._position, None
        now = {"batches": position["batches"] + (not ended), "ended": ended}
        now["consulted"] = position["consulted"] or work.sharded or work.indexed or bool(self._info.consulted)
        if is_stateful(self._dataset) or is_stateful(self._iterator):
            update = self._sender.update_to(self._worker_state())
            now["generators"] = None if work.indexed else capture_globals()
        elif not ended:
            now["digest"] = digest(batch, position["digest"])
        changes = {name: value for name, value in now.items() if value != position[name]}
        position.update(changes)
        return batch, changes, update

    def _worker_state(self) -> dict[str, Any]:
        iterator = None if self._iterator is self._dataset else saved(self._iterator)
        fetcher = None if self._work.indexed else {"fetcher_ended": self._exhausted, "dataset_iter_state": iterator}
        return {"worker_id": self._start.id, "dataset_state": saved(self._dataset), "fetcher_state": fetcher}
