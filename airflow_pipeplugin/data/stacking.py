"""Many numbers, arrays or tensors as one, for the batches of pipes and loaders alike."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from airflow_pipeplugin.workers.packing import LARGE, NUMERIC_KINDS
from airflow_pipeplugin.workers.sharing import shared_array


def stack_any(values: Sequence[Any]) -> Any:
    """An array of their common type, or None if they are ragged or not numeric."""
    try:
        batch = np.array(values)
    except ValueError:
        return None
    return batch if batch.dtype.kind in NUMERIC_KINDS else None


def stack_arrays(arrays: Sequence[Any]) -> Any:
    """None unless they are alike and numeric. A large batch is built straight in shared memory."""
    first = arrays[0]
    dtype, shape = first.dtype, first.shape
    if dtype.kind not in NUMERIC_KINDS or not dtype.isnative:
        return None
    if first.nbytes * len(arrays) < LARGE:
        return _stack_small(arrays, dtype, shape)
    if not _all_like(arrays, dtype, shape):
        return None
    batch = shared_array((len(arrays), *shape), dtype)
    for row, array in enumerate(arrays):
        batch[row] = array
    return batch


def stack_tensors(tensors: Sequence[Any]) -> Any:
    torch, first = sys.modules["torch"], tensors[0]
    if type(first) is torch.Tensor and first.layout is torch.strided and first.nbytes * len(tensors) >= LARGE:
        try:
            if (batch := stack_arrays([tensor.numpy() for tensor in tensors])) is not None:
                return torch.from_numpy(batch)
        except TypeError, RuntimeError, AttributeError:  # numpy cannot view them
            pass
    return torch.stack(tensors)


def _stack_small(arrays: Sequence[Any], dtype: Any, shape: tuple[int, ...]) -> Any:
    """Shuffled rows miss the cache. A join overlaps those misses, as numpy and a check do not, so it comes first."""
    try:
        joined = bytearray().join(arrays) if shape else None  # numpy makes NaN of a masked number
    except TypeError:  # one has gaps, or is no array
        joined = None
    if joined is not None and _all_like(arrays, dtype, shape):
        return np.ndarray((len(arrays), *shape), dtype, joined)
    batch = stack_any(arrays)
    return batch if batch is not None and batch.dtype == dtype else None


def _all_like(arrays: Sequence[Any], dtype: Any, shape: tuple[int, ...]) -> bool:
    """This runs for every sample. `all` is slower than a loop, and asking for a shape builds a tuple."""
    length = shape[0] if len(shape) == 1 else None
    try:
        for array in arrays:
            if array.dtype != dtype or not ((array.ndim == 1 and len(array) == length) or array.shape == shape):
                return False
    except AttributeError, TypeError:  # it is no array, or has a dtype that numpy does not know
        return False
    return True
