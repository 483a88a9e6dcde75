"""A running hash of batches, the same in every process, which shows whether a replay gave what was read before."""

import sys
from collections.abc import Mapping
from datetime import date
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
    if isinstance(value, ComingTensor):
        value = value.array
    elif is_tensor(value):
        flat = value.detach().to_dense().cpu().resolve_conj().contiguous().reshape(-1)
        value = flat.view(sys.modules["torch"].uint8).numpy()
    if isinstance(value, np.ndarray | np.generic):
        hasher.update(
            np.ascontiguousarray(value).data if value.dtype.kind in NUMERIC_KINDS else repr(value.tolist()).encode()
        )
    elif isinstance(value, list | tuple) and not SCALARS.issuperset(map(type, value)):
        for member in value:
            _update(hasher, member, depth)
    elif isinstance(value, Mapping):
        _update(hasher, [*value, *value.values()], depth)
    elif isinstance(value, list | tuple | int | float | str | bytes | range | date):
        hasher.update(repr(value).encode())
    elif depth and hasattr(value, "__dict__"):
        _update(hasher, {name: field for name, field in vars(value).items() if not name.startswith("_")}, depth - 1)
