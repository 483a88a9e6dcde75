"""A running hash of batches, the same in every process, which shows whether a replay gave what was read before."""

import sys
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import chain
from typing import Any

import numpy as np
import xxhash

from airflow_pipeplugin.data.libraries import is_tensor
from airflow_pipeplugin.state.codec import SCALARS
from airflow_pipeplugin.workers.packing import NUMERIC_KINDS, ComingTensor


def digest(value: Any, previous: int) -> int:
    hasher = xxhash.xxh3_64(seed=previous)
    _update(hasher, value)
    return hasher.intdigest() >> 1


def _update(hasher: xxhash.xxh3_64, value: Any, depth: int = 3) -> None:
    """`depth` limits how far the attributes of objects are followed."""
    if isinstance(value, (list, tuple)):
        _update_all(hasher, value, depth)
    elif isinstance(value, (np.ndarray, np.generic)):
        hasher.update(
            np.ascontiguousarray(value).data if value.dtype.kind in NUMERIC_KINDS else repr(value.tolist()).encode()
        )
    elif isinstance(value, ComingTensor):
        _update(hasher, value.array)
    elif is_tensor(value):
        _update(hasher, _array_of(value))
    elif isinstance(value, Mapping):
        _update_all(hasher, [*value, *value.values()], depth)
    elif isinstance(value, (int, float, str, bytes, range, date)):
        hasher.update(repr(value).encode())
    elif depth and hasattr(value, "__dict__"):
        _update(hasher, {name: field for name, field in vars(value).items() if not name.startswith("_")}, depth - 1)


def _array_of(tensor: Any) -> Any:
    """An array with the same bytes."""
    try:
        return tensor.numpy()
    except TypeError, RuntimeError:  # numpy lacks its type, or cannot view it
        torch = sys.modules["torch"]
        dense = tensor.detach().to_dense().cpu().clone(memory_format=torch.contiguous_format)
        return dense.reshape(-1).view(torch.uint8).numpy()


def _update_all(hasher: xxhash.xxh3_64, members: Sequence[Any], depth: int) -> None:
    """A level at a time, so that the plain values of many samples take one call."""
    kinds = set(map(type, members))
    if kinds <= SCALARS:
        hasher.update(repr(members).encode())
    elif kinds == {dict}:
        keys, values = chain.from_iterable(members), chain.from_iterable(map(dict.values, members))
        _update_all(hasher, [*map(len, members), *keys, *values], depth)
    else:
        hasher.update(repr([member if type(member) in SCALARS else None for member in members]).encode())
        for member in members:
            if type(member) not in SCALARS:
                _update(hasher, member, depth)
