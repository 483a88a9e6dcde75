"""The `id` of each item in a stretch of a tuple, side by side as bytes, so that memcmp can compare identities.

Python has no bulk call for this, and asking item by item is slower than pickling the items. CPython's tuples hold
just these bytes, so we read them where a trial shows that to be right. Any other interpreter gets the plain way.
"""

import ctypes
import struct
import sys
from typing import Any

WORD = struct.calcsize("P")


_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]


def by_asking(items: tuple[Any, ...], start: int, stop: int) -> bytes:
    stretch = items[start:stop]
    return struct.pack(f"{len(stretch)}P", *map(id, stretch))


def by_copying(items: tuple[Any, ...], start: int, stop: int) -> bytes:
    return ctypes.string_at(*_extent(items, start, stop))


def are_same(old: tuple[Any, ...], i: int, new: tuple[Any, ...], j: int, count: int) -> bool:
    """Whether the stretches from these positions hold the very same objects."""
    if addresses_of is by_asking:
        return by_asking(old, i, i + count) == by_asking(new, j, j + count)
    (first, size), (second, other_size) = _extent(old, i, i + count), _extent(new, j, j + count)
    return size == other_size and not _memcmp(first, second, size)


def _extent(items: tuple[Any, ...], start: int, stop: int) -> tuple[int, int]:
    """An address and a size within a live, immutable object. What lies there is only compared, never followed.

    CPython documents that `id` is an object's address, and that its size is `__basicsize__` plus `__itemsize__` for
    each item.
    """
    stretch, size = range(len(items))[start:stop], tuple.__itemsize__
    return id(items) + tuple.__basicsize__ + size * stretch.start, size * len(stretch)


def _copying_works() -> bool:
    trial = (None, 1, "a", 0.5, object())
    return sys.implementation.name == "cpython" and by_copying(trial, 1, 5) == by_asking(trial, 1, 5)


addresses_of = by_copying if _copying_works() else by_asking
