"""Atoms are values that cannot change in place, so that remembering one takes no copy."""

import struct
from collections.abc import Iterable, Sequence
from itertools import compress, count
from operator import is_not, ne
from typing import Any

from airflow_pipeplugin.state.codec import SCALARS, encode
from airflow_pipeplugin.state.deltas.packed import exact_bytes
from airflow_pipeplugin.state.kinds.registry import kind_of


def are_scalars(values: Iterable[Any]) -> bool:
    return SCALARS.issuperset(map(type, values))


def is_atom(value: Any) -> bool:
    cls = type(value)
    if cls in SCALARS:
        return True
    if cls is tuple or cls is frozenset:
        return all(map(is_atom, value))
    kind = kind_of(cls)
    return kind is not None and kind.immutable


def are_keys(values: Sequence[Any]) -> bool:
    """Whether a copy of each value would find it in a dict or a set, and go on finding it."""
    return set(map(type, values)) <= SCALARS - {float} or all(map(_is_key, values))


def _is_key(value: Any) -> bool:
    if type(value) is tuple or type(value) is frozenset:
        return all(map(_is_key, value))
    return is_atom(value) and bool(value == value)  # not a NaN


def same(atom: Any, value: Any) -> bool:
    """Equal, and of the same type throughout. A NaN is the same as itself; 0.0 is not -0.0."""
    if atom is value:
        return True
    cls = type(atom)
    if cls is not type(value):
        return False
    if cls is float:
        return struct.pack("d", atom) == struct.pack("d", value)
    if cls in SCALARS:
        return bool(atom == value)
    if cls is tuple:
        return len(atom) == len(value) and all(map(same, atom, value, strict=True))
    return encode(atom, allow_pickle=True) == encode(value, allow_pickle=True)


def differing(atoms: Sequence[Any], values: Sequence[Any]) -> list[int]:
    """The offsets of the pairs that are not the `same`. Scalars are compared in bulk."""
    offsets = not_identical(atoms, values)
    old, new = pick(atoms, offsets), pick(values, offsets)
    if not (are_scalars(old) and are_scalars(new)):
        return [offset for offset in offsets if not same(atoms[offset], values[offset])]
    old_bytes, new_bytes = exact_bytes([old, new])
    if old_bytes == new_bytes:
        return []
    return list(compress(offsets, map(ne, exact_bytes(old), exact_bytes(new), strict=True)))


def not_identical(old: Sequence[Any], new: Sequence[Any]) -> list[int]:
    return list(compress(count(), map(is_not, old, new, strict=True)))


def pick(items: Sequence[Any], positions: Iterable[int]) -> list[Any]:
    return [items[position] for position in positions]
