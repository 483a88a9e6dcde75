"""Small batches that travel together, as one array for each field. A pickle for each would cost more than its bytes."""

import sys
from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any, Self

import msgspec

from airflow_pipeplugin.workers.packing import LARGE, array_of

_BYTES, _LAYOUT = attrgetter("nbytes"), attrgetter("shape", "dtype")

Keys = tuple[str, ...] | None  # None for a batch that is a list


class Fresh(msgspec.Struct):
    """A batch of arrays that nobody else holds, so that it can wait unpacked for its message."""

    batch: Any
    keys: Keys
    arrays: list[Any]
    tensors: bool
    nbytes: int

    @classmethod
    def of(cls, batch: Any) -> Self | None:
        """None unless it is a small list or dict of only arrays, or of only tensors."""
        if type(batch) is list:
            keys, members = None, batch
        elif type(batch) is dict and set(map(type, batch)) == {str}:
            keys, members = tuple(batch), list(batch.values())
        else:
            return None
        array = {sys.modules["numpy"].ndarray}
        tensors = set(map(type, members)) != array
        arrays = list(map(array_of, members)) if tensors else members
        if set(map(type, arrays)) != array:
            return None
        nbytes = sum(map(_BYTES, arrays))
        return cls(batch, keys, arrays, tensors, nbytes) if nbytes < LARGE else None


class Bundle(msgspec.Struct):
    keys: Keys
    stacks: list[Any]
    tensors: bool

    @classmethod
    def of(cls, values: Sequence[Any]) -> Self | None:
        """None unless there are several values, and all are fresh and alike."""
        if len(values) < 2 or set(map(type, values)) != {Fresh}:
            return None
        if len({(value.keys, value.tensors, *map(_LAYOUT, value.arrays)) for value in values}) > 1:
            return None
        fields = zip(*[value.arrays for value in values], strict=True)
        stacks = [sys.modules["numpy"].array(field, field[0].dtype) for field in fields]
        return cls(values[0].keys, stacks, values[0].tensors)

    def __len__(self) -> int:
        return len(self.stacks[0])

    def __getitem__(self, batches: slice) -> Self:
        return type(self)(self.keys, [stack[batches] for stack in self.stacks], self.tensors)

    def __iter__(self) -> Iterator[Any]:
        """Copies, so that a batch that is kept does not keep its neighbours."""
        fields = [map(type(stack).copy, stack) for stack in self.stacks]
        if self.tensors:
            from torch import from_numpy

            fields = [map(from_numpy, field) for field in fields]
        rows = zip(*fields, strict=True)
        return map(list, rows) if self.keys is None else map(dict, map(zip, repeat(self.keys), rows))
