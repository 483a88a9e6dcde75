"""How samples become a batch: all that a worker needs to know of a loader."""

import sys
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from airflow_pipeplugin.data.libraries import is_torch
from airflow_pipeplugin.data.loader.collate import collate, convert, holds_tensor
from airflow_pipeplugin.data.loader.datasets import fetch
from airflow_pipeplugin.workers.info import get_worker_info
from airflow_pipeplugin.workers.seeds import seed_at
from airflow_pipeplugin.workers.sharing import given_away

# Batches that follow each other: the epoch's seed, the first one's number, and the indices of each.
Run = tuple[int, int, Any]


@dataclass(frozen=True)
class Recipe:
    dataset: Any
    batched: bool
    collate_fn: Callable[[Any], Any] | None
    tensors: bool | None  # None: where the samples hold any
    worker_init_fn: Callable[[int], object] | None

    def collate(self, samples: Any) -> Any:
        """`samples` is a single sample where the loader does not batch."""
        if self.collate_fn:
            return self.collate_fn(samples)
        tensors = self.tensors
        if tensors is None:
            tensors = "torch" in sys.modules and holds_tensor(samples[0] if self.batched else samples)
        return collate(samples, tensors) if self.batched else convert(samples, tensors)

    def batch(self, dataset: Any, indices: Any) -> Any:
        return self.collate(fetch(dataset, indices) if self.batched else dataset[indices])

    def make_work(self) -> Callable[[Run], Generator[Any]]:
        if self.worker_init_fn and (info := get_worker_info()):
            self.worker_init_fn(info.id)
        if self.batched and self.tensors and is_torch(self.dataset, "TensorDataset", exactly=True):
            return self._slice_run
        return self._fetch_run

    def _fetch_run(self, run: Run) -> Generator[Any]:
        """Seeding by position lets any worker make any batch."""
        seed, first, batches = run
        fresh = self.batched and not self.collate_fn  # the user may reuse the arrays of any other batch
        for position, indices in enumerate(batches if isinstance(batches, list) else batches.tolist(), first):
            seed_at(seed, position)
            yield given_away(self.batch(self.dataset, indices)) if fresh else self.batch(self.dataset, indices)

    def _slice_run(self, run: Run) -> Generator[Any]:
        """A `TensorDataset` gives a whole batch in one step."""
        for indices in run[2]:
            rows = sys.modules["torch"].as_tensor(indices)
            yield given_away([tensor[rows] for tensor in self.dataset.tensors])
