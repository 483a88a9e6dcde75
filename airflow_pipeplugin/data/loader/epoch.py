"""One pass of a loader: what its two kinds have in common."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Any

from airflow_pipeplugin.data.loader.datasets import name_indices
from airflow_pipeplugin.data.loader.loan import Loan
from airflow_pipeplugin.data.loader.options import Options
from airflow_pipeplugin.data.loader.order import Order
from airflow_pipeplugin.data.loader.states import State, epoch_seed
from airflow_pipeplugin.data.stream import Progress
from airflow_pipeplugin.workers.pool import Pool


class Epoch(ABC):
    """A `Stream` of batches. `start` is the loader's state when it began. An iterable dataset has no `order`."""

    def __init__(self, options: Options, pool: Pool, start: State, order: Order | None) -> None:
        self.finished = False
        self.keep_workers = False
        self.pool = pool
        self.borrowed: Loan | None = None  # a dataset to hand back as it was
        self._start, self._order, self._seed = start, order, epoch_seed(start)
        self._consumed: int = start["consumed"]
        self._length = _length(options)
        self._pin = _pinning(options)
        self._batches = self._generate()
        self._failure: BaseException | None = None
        self._batch_failed = False

    def begin(self) -> None:
        self.pool.start()

    def __next__(self) -> Any:
        if self._failure:
            self._recover(self._failure)
        try:
            batch = next(self._batches)
        except StopIteration:
            self.finished, self._failure = True, StopIteration()
            self.close()
            raise
        except BaseException as error:
            self.keep_workers, self._batch_failed = False, isinstance(error, Exception)
            self._failure = RuntimeError(f"This pass of the loader has already failed with {error!r}")
            self.close()
            raise
        self._advance()
        return self._pin(batch) if self._pin else batch

    def state(self) -> dict[str, Any]:
        order = self._order.state(self._consumed) if self._order else None
        return {**self._start, "consumed": self._consumed, "order": order}

    def progress(self) -> Progress:
        records = self._consumed * (self._start["shape"]["batch_size"] or 1)
        samples = self._start["shape"]["samples"]
        fraction = min(1.0, self._consumed / self._length) if self._length else None
        return Progress(records=min(records, samples) if samples else records, fraction=fraction)

    def close(self) -> None:
        self._failure = self._failure or RuntimeError("This pass of the loader was closed, or another has begun")
        self._batches.close()
        if not self.keep_workers:
            self.pool.close()
        if self.borrowed and self.borrowed.up_to_date:
            self.borrowed.rewind()

    def dataset_states(self) -> list[Any] | None:
        """The state of each lane's dataset, if there are lanes and they were read to the end."""
        return None

    @abstractmethod
    def has_next(self) -> bool: ...

    @abstractmethod
    def _generate(self) -> Generator[Any]: ...

    def _recover(self, failure: BaseException) -> None:
        """The caller asks for a batch though the pass is over."""
        raise failure

    def _advance(self) -> None:
        self._consumed += 1
        if self._order:
            self._order.release(self._consumed)

    def _describe(self, _: object) -> str:
        """Errors come in order, so the place is always the next batch."""
        place = f"batch {self._consumed} of the loader"
        if not self._order or not len(run := self._order.run(self._consumed, 1)):
            return place
        return f"{place}, {name_indices(run[0])}"


def _length(options: Options) -> int | None:
    try:
        return len(options)
    except TypeError, NotImplementedError:
        return None


def _pinning(options: Options) -> Callable[[Any], Any] | None:
    """Without an accelerator there is nothing to pin memory for."""
    torch = sys.modules.get("torch")
    if not (options.pin_memory and torch and torch.accelerator.is_available()) or torch.backends.mps.is_available():
        return None
    pin: Callable[[Any], Any] = torch.utils.data._utils.pin_memory.pin_memory
    return pin
