"""What user code may know of the worker that it runs in."""

from collections.abc import Set
from types import ModuleType
from typing import Any

from airflow_pipeplugin.workers.imports import after_import


class WorkerInfo:
    """Read-only. It notes whether it was consulted, since a dataset that never does so cannot be sharding itself."""

    __slots__ = ("_consulted", "_dataset", "_id", "_num_workers", "_shared_seed")

    # Fields of torch's own class, which this one stands in for.
    rng = None
    worker_method = "multiprocessing"

    def __init__(self, id: int, num_workers: int, shared_seed: int, dataset: Any = None) -> None:
        self._id, self._num_workers, self._shared_seed, self._dataset = id, num_workers, shared_seed, dataset
        self._consulted: set[str] = set()

    @property
    def id(self) -> int:
        self._consulted.add("id")
        return self._id

    @property
    def num_workers(self) -> int:
        self._consulted.add("num_workers")
        return self._num_workers

    @property
    def dataset(self) -> Any:
        """This worker's copy of the dataset; None in a pipe."""
        self._consulted.add("dataset")
        return self._dataset

    @property
    def seed(self) -> int:
        self._consulted.add("seed")
        return self._shared_seed + self._id

    @property
    def shared_seed(self) -> int:
        """The same in all workers of an epoch."""
        return self._shared_seed

    @property
    def consulted(self) -> Set[str]:
        """The fields that were read, of those that differ between workers."""
        return self._consulted

    def __repr__(self) -> str:
        return (
            f"WorkerInfo(id={self._id}, num_workers={self._num_workers}, seed={self._shared_seed + self._id}, "
            f"shared_seed={self._shared_seed}, dataset={self._dataset!r})"
        )


_current: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """The worker that this code runs in, or None outside one."""
    return _current


def set_worker_info(info: WorkerInfo | None) -> None:
    global _current
    if info is not _current:
        _current = info
        after_import("torch.utils.data._utils.worker", "info", _tell_torch)


def _tell_torch(module: ModuleType) -> None:
    vars(module)["_worker_info"] = _current
