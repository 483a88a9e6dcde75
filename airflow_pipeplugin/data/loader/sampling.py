"""The order that a user's sampler gives, and how to come back to a position in it.

A sampler with `state_dict` is put back by that. Any other is put back to the start of the epoch and run forward, as is
one that draws from the global generators, which its own state leaves out.
"""

import copy
from collections.abc import Iterator, Sized
from itertools import islice
from typing import Any

from airflow_pipeplugin.data.libraries import is_torch
from airflow_pipeplugin.data.loader.datasets import is_stateful, load, rest_of, saved
from airflow_pipeplugin.data.loader.digest import digest
from airflow_pipeplugin.data.loader.states import capture_sampler, restore_sampler
from airflow_pipeplugin.data.stream import InputChangedError
from airflow_pipeplugin.workers.seeds import OwnGenerators

_LONGEST_RUN = 32  # batches


class SamplerOrder:
    """`batch_size` is None where each thing that the sampler yields is a batch.

    It reads `ahead` runs ahead, which is all that workers can ask for. How far it has read, and so what `break` leaves
    of the sampler for the next epoch, then does not depend on timing.
    """

    def __init__(
        self, sampler: Any, batch_size: int | None, drop_last: bool, seed: int, consumed: int, state: Any, ahead: int
    ) -> None:
        if batch_size is None and is_torch(sampler, "BatchSampler", exactly=True):
            sampler, batch_size, drop_last = sampler.sampler, sampler.batch_size, sampler.drop_last
        self._sampler, self._size, self._drop_last = sampler, batch_size, drop_last
        self._batches: dict[int, Any] = {}
        self._generators = OwnGenerators(seed)
        self._read, self._released = 0, consumed
        self._ended = False
        self._error: Exception | None = None
        if state:
            restore_sampler(sampler, state["start"])
        self._start = state["start"] if state else capture_sampler(sampler, epoch=True)
        self._marks: dict[int, dict[str, Any]] = {0: {"digest": 0, "ended": False, "own": None}}
        self._resume(consumed, state["mark"] if state else self._marks[0])
        # Reading far ahead would use up a sampler that goes on from where it stopped.
        self.longest_run = 1 if self._stateful or not isinstance(sampler, Sized) else _LONGEST_RUN
        self._ahead = ahead
        self.release(consumed)

    def run(self, first: int, count: int) -> list[Any]:
        count = min(count, self.longest_run)
        self._read_ahead(first + count)
        if self._error and first >= self._read:  # not before the batches that the sampler did give
            raise self._error
        return [self._batches[number] for number in range(first, min(first + count, self._read))]

    def state(self, consumed: int) -> dict[str, Any]:
        mark = self._marks[consumed]
        return {"start": self._start, "mark": {**mark, "own": None} if self._generators.used else mark}

    def release(self, consumed: int) -> None:
        for number in range(self._released, consumed):
            del self._batches[number], self._marks[number]
        self._released = consumed
        if self._ahead:
            self._read_ahead((consumed // self.longest_run + self._ahead) * self.longest_run)

    def _read_ahead(self, end: int) -> None:
        if self._read < end and not self._ended:
            try:
                with self._generators:
                    self._read_up_to(end)
            except Exception as error:
                self._error, self._ended = error, True

    def _resume(self, consumed: int, mark: dict[str, Any]) -> None:
        own = mark["own"]
        with self._generators:
            load(self._sampler, own and own["sampler"])
            self._iterate()
            self._stateful = is_stateful(self._sampler) or is_stateful(self._indices)
            self._ended = bool(own and mark["ended"])
            if own:
                load(self._indices, own["iterator"])
                self._marks, self._read = {consumed: mark}, consumed
            while self._read < consumed and not self._ended:
                self._read_up_to(self._read + 1, replaying=True)
                self._batches.clear()
                self._marks = {self._read: self._marks[self._read]}
        if self._read < consumed or self._marks[consumed]["digest"] != mark["digest"]:
            raise InputChangedError(
                f"{type(self._sampler).__name__} gave other indices in its first {consumed} batches than when the "
                "state was saved. Seed it, or give it state_dict() and load_state_dict()."
            )
        self._marks = {consumed: mark}

    def _iterate(self) -> None:
        self._indices = iter(self._sampler)
        self._rest = rest_of(self._indices)

    def _read_up_to(self, end: int, replaying: bool = False) -> None:
        size = self._size or 1
        while self._read < end and not self._ended:
            indices = list(islice(self._rest, size))
            if not indices and not self._read:  # it was saved at the end of an epoch, and has only now wound back
                self._iterate()
                indices = list(islice(self._rest, size))
            self._ended = len(indices) < size
            if not indices or (self._ended and self._drop_last):
                return
            batch = indices if self._size else _settled(indices[0])
            own = None
            if self._stateful and not replaying:
                own = copy.deepcopy({"sampler": saved(self._sampler), "iterator": saved(self._indices)})
            mark = {"digest": digest(batch, self._marks[self._read]["digest"]), "ended": self._ended, "own": own}
            self._batches[self._read], self._marks[self._read + 1] = batch, mark
            self._read += 1


def _settled(batch: Any) -> Any:
    """A batch sampler may yield an iterator, or a list that it fills again."""
    return list(batch) if isinstance(batch, Iterator) else copy.copy(batch)
