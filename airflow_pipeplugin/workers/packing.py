"""Values to pickles and back, with their large buffers in shared memory."""

import copyreg
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from io import BytesIO
from types import SimpleNamespace
from typing import Any, cast

from airflow_pipeplugin.workers.slots import IncomingSlots, OutgoingSlots, Span

NUMERIC_KINDS = "biufc"  # of numpy's dtypes
LARGE = 1 << 17  # below this a copy is cheaper than a slot

# A pickle, or with large buffers: the pickle and their spans.
Packed = bytes | tuple[bytes | Span, list[Span]]


class Packer:
    def __init__(self, slots: OutgoingSlots, pickler: type[pickle.Pickler]) -> None:
        self._slots = slots
        self._pickler = pickler
        self._modules = 0
        self._parts: list[Any] = []

    def pack(self, value: Any) -> tuple[Packed, int]:
        """The value as it is now, and its size."""
        if len(sys.modules) != self._modules:
            self._prepare()
        self._spans: list[Span] = []
        try:
            self._dump(value)
            body, spans = b"".join(self._parts), self._spans
        finally:
            self._forget()
            self._parts.clear()
        if not spans and len(body) < 8 * LARGE:
            return body, len(body)
        return (self._slots.store(body) if len(body) >= LARGE else body, spans), len(body) + sum(n for _, n in spans)

    def _prepare(self) -> None:
        self._modules, kind = len(sys.modules), quickened(self._pickler)
        pickler = kind(SimpleNamespace(write=self._parts.append), protocol=5, buffer_callback=self._stays_in_band)
        self._dump, self._forget = pickler.dump, pickler.clear_memo

    def _stays_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        data = buffer.raw()
        if len(data) < LARGE:
            return True
        self._spans.append(self._slots.store(data))
        return False


def dumps(value: Any) -> bytes:
    """A whole pickle, for values that are copied, or that the parent passes on unopened."""
    quickened(pickle.Pickler)(file := BytesIO(), protocol=5).dump(value)
    return file.getvalue()


def quickened(pickler: type[pickle.Pickler]) -> type[pickle.Pickler]:
    """With our own way for the arrays and tensors of the libraries loaded so far, which is faster than theirs."""
    return _with_reducers(cast(Any, pickler), len(sys.modules), len(copyreg.dispatch_table))


@lru_cache(maxsize=2)
def _with_reducers(pickler: Any, *_: int) -> type[pickle.Pickler]:
    table: dict[type, Callable[[Any], Any]] = dict(getattr(pickler, "_dispatch_table", {}))
    table.update(copyreg.dispatch_table)
    if array := getattr(sys.modules.get("numpy"), "ndarray", None):
        table[array] = _reduce_array
    if tensor := getattr(sys.modules.get("torch"), "Tensor", None):
        table[tensor] = _reduce_tensor
    return type("Pickler", (pickler,), {"dispatch_table": table})


def unpack(packed: Packed, slots: IncomingSlots) -> Any:
    if isinstance(packed, bytes):
        return pickle.loads(packed)
    body, spans = packed
    buffers = [slots.view(span) for span in spans]
    return pickle.loads(body, buffers=buffers) if isinstance(body, bytes) else slots.load(body, buffers)


class ComingTensor:
    """An array that arrives as a tensor, which spares the worker making one and taking it apart again."""

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_tensor, _layout(self.array)


def _layout(array: Any) -> tuple[tuple[int, ...], str, Any]:
    if array.nbytes < LARGE:
        return array.shape, array.dtype.char, bytearray(array.tobytes())
    return array.shape, array.dtype.char, pickle.PickleBuffer(array if array.flags.c_contiguous else array.copy())


def _reduce_array(array: Any) -> Any:
    dtype = array.dtype
    return (type(array), _layout(array)) if dtype.kind in NUMERIC_KINDS and dtype.isnative else array.__reduce_ex__(5)


def array_of(tensor: Any) -> Any:
    """The array from which a tensor, or a coming one, can be made again. None if there is more to it than that."""
    if type(tensor) is ComingTensor:
        return tensor.array
    if type(tensor) is not getattr(sys.modules.get("torch"), "Tensor", None) or _is_adorned(tensor):
        return None
    try:
        return tensor.numpy()
    except TypeError, RuntimeError:  # it is sparse or on another device, or numpy lacks its type
        return None


def _is_adorned(tensor: Any) -> bool:
    return bool(tensor.requires_grad or vars(tensor))


def _reduce_tensor(tensor: Any) -> Any:
    """Torch's own way would send all of the tensor that this one is a view of."""
    if (array := array_of(tensor)) is not None:
        return _rebuild_tensor, _layout(array)
    torch = sys.modules["torch"]
    if tensor.dtype is torch.bfloat16 and not _is_adorned(tensor):
        with suppress(TypeError, RuntimeError):
            return _as_bfloat16, (tensor.view(torch.int16),)
    alone = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    vars(alone).update(vars(tensor))
    return alone.__reduce_ex__(5)


def _rebuild_tensor(shape: tuple[int, ...], dtype: str, data: Any) -> Any:
    array, from_numpy = _constructors()
    return from_numpy(array(shape, dtype, data))


@cache
def _constructors() -> tuple[Any, Any]:
    import numpy
    import torch

    return numpy.ndarray, torch.from_numpy


def _as_bfloat16(tensor: Any) -> Any:
    return tensor.view(sys.modules["torch"].bfloat16)
