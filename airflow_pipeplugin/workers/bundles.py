"""Small batches that travel together, as one array for each field. A pickle for each would cost more than its bytes."""

import sys
from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any, Self

import msgspec

from airflow_pipeplugin.workers.packing import ComingTensor

_LAYOUT = attrgetter("shape", "dtype")


class Fresh(msgspec.Struct):
    """A list or dict of arrays, or of coming tensors, that nobody else holds. It can wait unpacked for its message."""

    batch: Any
    nbytes: int


class Bundle(msgspec.Struct):
    keys: tuple[str, ...] | None  # None where the batches are lists
    stacks: list[Any]
    tensors: bool

    @classmethod
    def of(cls, values: Sequence[Any]) -> Self | None:
        """None unless there are several values, and all are fresh and alike."""
        if len(values) < 2 or set(map(type, values)) != {Fresh}:
            return None
        rows, keys = [value.batch for value in values], None
        if (containers := set(map(type, rows))) == {dict}:
            if len(names := set(map(tuple, rows))) > 1:
                return None
            rows, keys = list(map(dict.values, rows)), names.pop()
        if len(containers) > 1 or len(set(map(len, rows))) > 1:
            return None
        fields: list[Sequence[Any]] = list(zip(*rows, strict=True))
        if len(kinds := set(map(type, fields[0]))) > 1:
            return None
        if tensors := kinds == {ComingTensor}:
            fields = [[coming.array for coming in field] for field in fields]
        if any(len(set(map(_LAYOUT, field))) > 1 for field in fields):
            return None
        return cls(keys, list(map(sys.modules["numpy"].array, fields)), tensors)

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
