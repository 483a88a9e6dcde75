"""Values that are made to be sent: arrays born in shared memory, and tensors put together on arrival."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from airflow_pipeplugin.workers.bundles import Fresh
from airflow_pipeplugin.workers.packing import ComingTensor

# Set in a worker process.
lend: Callable[[int], memoryview] | None = None


def shared_array(shape: tuple[int, ...], dtype: Any) -> Any:
    """An uninitialised array that the work is about to yield, and will not touch afterwards."""
    import numpy as np

    return np.ndarray(shape, dtype, lend(math.prod(shape) * dtype.itemsize) if lend else None)


def as_tensor(array: Any) -> Any:
    """A tensor for the work to yield. In a worker process it becomes one only on arrival."""
    if lend:
        return ComingTensor(array)
    import torch

    return torch.from_numpy(array)


def given_away(batch: Any) -> Any:
    """A batch whose arrays the work has made, and will not touch again. A small, flat one may then join a bundle."""
    return (lend and Fresh.of(batch)) or batch


@contextmanager
def nothing_shared() -> Iterator[None]:
    """For work whose values are not sent. Only sending gives an array's memory back, and makes a tensor."""
    global lend
    lender, lend = lend, None
    try:
        yield
    finally:
        lend = lender
