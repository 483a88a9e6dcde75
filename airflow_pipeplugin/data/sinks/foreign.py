"""Values that Arrow does not take as they are, and what stands in for them."""

import os
from collections.abc import Callable
from enum import Enum
from operator import attrgetter
from typing import Any
from uuid import UUID

import numpy as np

_UNITS_ARROW_LACKS = ("W", "D", "h", "m")


def exchanged(values: list[Any], classes: list[type]) -> list[Any] | None:
    """The values with their stand-ins, or None if they need none."""
    ways = {cls: way for cls in classes if (way := _way(cls))}
    if not ways:
        return None
    plain = [ways[type(value)](value) if type(value) in ways else value for value in values]
    return plain if any(new is not old for new, old in zip(plain, values, strict=True)) else None


def _way(cls: type) -> Callable[[Any], Any] | None:
    if issubclass(cls, os.PathLike):
        return os.fspath
    if issubclass(cls, UUID):
        return str
    if issubclass(cls, Enum):
        return attrgetter("value")
    if issubclass(cls, np.ndarray):
        if cls is not np.ndarray and issubclass(cls, np.ma.MaskedArray):  # `np.ma` is loaded on first use
            return lambda array: array.tolist()
        return lambda array: np.asarray(array) if array.ndim else array[()]
    if issubclass(cls, (np.datetime64, np.timedelta64)):
        return lambda time: time.item() if np.datetime_data(time.dtype)[0] in _UNITS_ARROW_LACKS else time
    if cls.__name__ in ("NaTType", "NAType"):  # the nulls of pandas
        return lambda _: None
    return _from_tensor if hasattr(cls, "detach") and hasattr(cls, "numpy") else None


def _from_tensor(tensor: Any) -> Any:
    return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy(force=True)
