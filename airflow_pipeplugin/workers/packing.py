"""Values to pickles and back, with their large buffers in shared memory."""

import copyreg
import io
import pickle
import sys
from collections.abc import Callable
from typing import Any

from airflow_pipeplugin.workers.slots import IncomingSlots, OutgoingSlots, Span

LARGE = 1 << 17  # below this a copy is cheaper than a slot

# A pickle, or with large buffers: the pickle and their spans.
Packed = bytes | tuple[bytes | Span, list[Span]]


class Packer:
    def __init__(self, slots: OutgoingSlots, pickler: type[pickle.Pickler]) -> None:
        self._slots = slots
        self._pickler = pickler
        self._modules = 0

    def pack(self, value: Any) -> tuple[Packed, int]:
        """The value as it is now, and its size."""
        if len(sys.modules) != self._modules:
            self._prepare()
        self._file.seek(0)
        self._file.truncate()
        self._spans: list[Span] = []
        try:
            self._dump(value)
        finally:
            self._forget()
        body, spans = self._file.getvalue(), self._spans
        if not spans and len(body) < 8 * LARGE:
            return body, len(body)
        return (self._slots.store(body) if len(body) >= LARGE else body, spans), len(body) + sum(n for _, n in spans)

    def _prepare(self) -> None:
        """Look again for the libraries whose types we pickle faster than they do."""
        self._modules = len(sys.modules)
        table: dict[type, Callable[[Any], Any]] = dict(getattr(self._pickler, "_dispatch_table", {}))
        table.update(copyreg.dispatch_table)
        if array := getattr(sys.modules.get("numpy"), "ndarray", None):
            table[array] = _reduce_array
        if tensor := getattr(sys.modules.get("torch"), "Tensor", None):
            table[tensor] = _reduce_tensor
        self._file = io.BytesIO()
        kind = type("Pickler", (self._pickler,), {"dispatch_table": table})
        pickler = kind(self._file, protocol=5, buffer_callback=self._stays_in_band)
        self._dump, self._forget = pickler.dump, pickler.clear_memo

    def _stays_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        data = buffer.raw()
        if len(data) < LARGE:
            return True
        self._spans.append(self._slots.store(data))
        return False


def unpack(packed: Packed, slots: IncomingSlots) -> Any:
    if isinstance(packed, bytes):
        return pickle.loads(packed)
    body, spans = packed
    buffers = [slots.view(span) for span in spans]
    return pickle.loads(body if isinstance(body, bytes) else slots.view(body), buffers=buffers)


def _reduce_array(array: Any) -> Any:
    dtype = array.dtype
    if dtype.kind not in "biufc" or not dtype.isnative or not array.size:
        return array.__reduce_ex__(5)
    if not array.flags.c_contiguous:
        array = array.copy()
    data = bytearray(array.data) if array.nbytes < LARGE else pickle.PickleBuffer(array)
    return type(array), (array.shape, dtype.char, data)


def _reduce_tensor(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if tensor.requires_grad or vars(tensor):
        return tensor.__reduce_ex__(5)
    try:
        if tensor.dtype is torch.bfloat16:  # numpy has no such type
            return _as_bfloat16, (tensor.view(torch.int16),)
        return as_tensor, (tensor.numpy(),)
    except (TypeError, RuntimeError):  # sparse, quantized, or on another device
        return tensor.__reduce_ex__(5)


def as_tensor(array: Any) -> Any:
    import torch

    return torch.from_numpy(array)


def _as_bfloat16(tensor: Any) -> Any:
    return tensor.view(sys.modules["torch"].bfloat16)
