"""Atoms are values that cannot change in place, so that remembering one takes no copy."""

import struct
from collections.abc import Sequence
from typing import Any

import msgspec

from airflow_pipeplugin.state.codec import SCALARS, encode
from airflow_pipeplugin.state.kinds.registry import kind_of

MANY = 16  # fewer pairs are quicker to compare one by one

_bits = struct.Struct("d").pack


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
        return _bits(atom) == _bits(value)
    if cls in SCALARS:
        return bool(atom == value)
    if cls is tuple:
        return len(atom) == len(value) and all(map(same, atom, value))
    return encode(atom, allow_pickle=True) == encode(value, allow_pickle=True)


def same_scalars(old: Sequence[Any], new: Sequence[Any]) -> bool:
    """A shortcut for many pairs at once, as in a list that was rebuilt from equal numbers. False proves nothing."""
    if not {*map(type, old), *map(type, new)} <= SCALARS - {bytes}:
        return False
    try:
        return msgspec.msgpack.encode(old) == msgspec.msgpack.encode(new)
    except (OverflowError, UnicodeEncodeError):
        return False
