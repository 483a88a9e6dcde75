"""Arrays that are born in shared memory, so that sending them copies nothing."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# Set in a worker process.
lend: Callable[[int], memoryview] | None = None


def shared_array(shape: tuple[int, ...], dtype: Any) -> Any:
    """An uninitialised array that the work is about to yield, and will not touch afterwards."""
    import numpy as np

    return np.ndarray(shape, dtype, lend(math.prod(shape) * dtype.itemsize) if lend else None)


@contextmanager
def nothing_shared() -> Iterator[None]:
    """For work whose values are thrown away: only sending an array gives its memory back."""
    global lend
    lender, lend = lend, None
    try:
        yield
    finally:
        lend = lender
