"""Which indices make up each batch of an epoch."""

import sys
from typing import Any, Protocol

import numpy as np

from airflow_pipeplugin.data.permutation import Permutation
from airflow_pipeplugin.data.stream import InputChangedError


class Order(Protocol):
    longest_run: int  # in batches

    def run(self, first: int, count: int) -> Any:
        """The indices of up to `count` batches from number `first` on: none at the end, else at least one."""

    def state(self, consumed: int) -> Any:
        """What a resume after this many batches needs."""

    def release(self, consumed: int) -> None:
        """Nothing will be asked again about earlier batches."""


class PlainOrder:
    """In sequence, or permuted by the seed. Its state is only the first indices, which identify the shuffle."""

    longest_run = sys.maxsize

    def __init__(
        self, length: int, batch_size: int | None, drop_last: bool, shuffle_seed: int | None, consumed: int, state: Any
    ) -> None:
        self._size = batch_size
        self._end = length - length % batch_size if batch_size and drop_last else length
        self._permutation = Permutation(length, shuffle_seed) if length and shuffle_seed is not None else None
        self._opening = self._permutation.between(0, 8).tolist() if self._permutation else None
        if consumed and state != self._opening:
            raise InputChangedError(
                "This release shuffles in another order than the one that saved the state. Start the epoch again."
            )

    def run(self, first: int, count: int) -> Any:
        size = self._size or 1
        start = min(first * size, self._end)
        stop = min(start + count * size, self._end)
        if stop - start > size:
            stop -= (stop - start) % size  # a short last batch is a run of its own
        indices = self._permutation.between(start, stop) if self._permutation else np.arange(start, stop)
        return indices.reshape(-1, min(size, stop - start)) if self._size and stop > start else indices

    def state(self, consumed: int) -> Any:
        return self._opening

    def release(self, consumed: int) -> None:
        pass
