"""The loader that users hold. It counts epochs, and keeps the state between them."""

import copy
import random
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from airflow_pipeplugin.collector import collector_paused
from airflow_pipeplugin.data.loader import states
from airflow_pipeplugin.data.loader.loan import Loan
from airflow_pipeplugin.data.loader.options import Options
from airflow_pipeplugin.data.stream import Setting, Stream
from airflow_pipeplugin.workers.seeds import derive

if TYPE_CHECKING:
    from airflow_pipeplugin.data.loader.epoch import Epoch


class Loader(Options):
    """Batches from a torch-style dataset. It takes the arguments of torchdata's `StatefulDataLoader`, and three more.

    `seed` fixes the shuffling and all random augmentation. `tensors` says whether batches are tensors or numpy arrays.
    `lanes` is the number of copies that an iterable dataset runs as. A saved state fits any number of workers.
    """

    _pending: dict[str, Any] | None = None  # where the next pass begins
    _last: Epoch | None = None
    _loan: Loan | None = None

    def __iter__(self) -> Batches:
        with collector_paused():
            from airflow_pipeplugin.data.loader.starting import start_epoch

        state = self._pending or self._next_state()
        loan = (self._loan or Loan.of(self.dataset)) if state["alone"] and not self.num_workers else None
        self._last = start_epoch(self, state, self.num_workers, loan, self._last, self.persistent_workers)
        self._pending, self._loan = None, loan
        return Batches(self, self._last)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch delivered. Once a pass has ended, that is the start of the next epoch."""
        if self._pending is None and self._last is None:
            self._pending = self._next_state()
        if self._pending is None and self._last and not self._last.finished:
            return copy.deepcopy(self._last.state())
        return copy.deepcopy(states.with_sampler(self._pending or self._next_state(), self))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The next pass carries on from there."""
        if state_dict:
            self._pending = states.adopt(copy.deepcopy(state_dict), self)
            if self._loan and self._loan.up_to_date:
                self._loan.rewind()

    def open(self, setting: Setting, state: dict[str, Any] | None = None) -> Stream:
        """A pass inside a task, which gives the seed and keeps the state."""
        with collector_paused():
            from airflow_pipeplugin.data.loader.starting import start_epoch

        workers = self.num_workers if setting.workers is None else setting.workers
        own_seed = self.generator.initial_seed() if self.seed is None and self.generator is not None else self.seed
        first_workers = setting.first_workers(workers) if self.needs_lanes else workers
        state = (
            states.adopt(state, self) if state else states.first(self, derive(setting.seed, own_seed), first_workers)
        )
        loan = Loan.of(self.dataset) if state["alone"] and not workers else None
        epoch = start_epoch(self, state, workers, loan)
        epoch.borrowed = loan  # a retry, or the next epoch's task, has a dataset that this pass never touched
        return epoch

    def close(self) -> None:
        """Stop persistent workers now, rather than when the loader is collected."""
        if self._last:
            self._last.keep_workers = False
            self._last.close()

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():  # by then the workers have been stopped, and modules are being taken apart
            self.close()

    def __getstate__(self) -> dict[str, Any]:
        pending = self.state_dict() if self._last else self._pending
        return {**vars(self), "_last": None, "_loan": None, "_pending": pending}

    def _next_state(self) -> dict[str, Any]:
        if self._last:
            return states.following(self._last.state(), self, self._last.dataset_states())
        return states.first(self, self._draw_seed() if self.seed is None else int(self.seed), self.num_workers)

    def _draw_seed(self) -> int:
        """As with torch's loader, `torch.manual_seed` or a generator makes a run repeatable."""
        if torch := sys.modules.get("torch"):
            return int(torch.randint(2**62, (), generator=self.generator, device="cpu"))
        return random.getrandbits(62)


class Batches:
    """One pass. Dropping it, as `break` does, stops its workers."""

    def __init__(self, loader: Loader, epoch: Epoch) -> None:
        self._loader, self._epoch = loader, epoch
        weakref.finalize(self, epoch.close)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._epoch)

    def __len__(self) -> int:
        return len(self._loader)

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()
