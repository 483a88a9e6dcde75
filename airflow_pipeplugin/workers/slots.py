"""Shared memory, in slots that the sender fills and the receiver frees.

A slot has no name and takes no room in /dev/shm, so it ends with the last process that maps it, however that ends.
"""

import ctypes
import mmap
import os
import pickle
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

# A slot's first byte says whether it is in use. The data follow, aligned for any array.
_HEADER = 64
_SMALLEST = 1 << 16
_MOST_VIEWS = 32
_MAP_FIXED = 0x10

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]

Span = tuple[int, int]  # a slot's number, and the bytes used


class OutgoingSlots:
    def __init__(self, announce: Callable[[int], None]) -> None:
        self._announce = announce  # hands the receiver a new slot's descriptor
        self._slots: list[mmap.mmap] = []
        self._lent: dict[int, Span] = {}

    def lend(self, size: int) -> memoryview:
        """Memory to build a value in, which `store` then has no need to copy."""
        span, view = self._take(size)
        self._lent[_address(view)] = span
        return view

    def store(self, data: bytes | memoryview) -> Span:
        lendable = self._lent and isinstance(data, memoryview) and not data.readonly
        if lendable and (span := self._lent.pop(_address(data), None)):
            return span[0], len(data)
        return self.copy([data])

    def copy(self, parts: Sequence[bytes | memoryview]) -> Span:
        span, view = self._take(sum(map(len, parts)))
        for part in parts:
            view[: len(part)], view = part, view[len(part) :]
        return span

    def close(self) -> None:
        self._slots.clear()

    def _take(self, size: int) -> tuple[Span, memoryview]:
        capacity = max(_SMALLEST, 1 << (_HEADER + size).bit_length())  # untouched pages cost nothing
        for number, slot in enumerate(self._slots):  # noqa: B007
            if not slot[0] and len(slot) == capacity:
                break
        else:
            number, slot = len(self._slots), self._create(capacity)
        slot[0] = 1
        return (number, size), memoryview(slot)[_HEADER : _HEADER + size]

    def _create(self, capacity: int) -> mmap.mmap:
        descriptor = _nameless_file()
        try:
            os.ftruncate(descriptor, capacity)
            slot = _map(descriptor)
            self._announce(descriptor)
        finally:
            os.close(descriptor)
        self._slots.append(slot)
        return slot


class IncomingSlots:
    def __init__(self) -> None:
        self._slots: list[mmap.mmap] = []
        self._viewed: set[int] = set()

    def add(self, descriptor: int) -> None:
        try:
            self._slots.append(_map(descriptor))
        finally:
            os.close(descriptor)

    def load(self, span: Span, buffers: Sequence[memoryview] = ()) -> Any:
        """Unpickle what a slot holds, and free it."""
        slot = self._slots[span[0]]
        try:
            return pickle.loads(memoryview(slot)[_HEADER : _HEADER + span[1]], buffers=buffers)
        finally:
            slot[0] = 0

    def view(self, span: Span) -> memoryview:
        """The slot is freed when the last view of it is collected. A caller who holds many gets copies."""
        number, size = span
        slot = self._slots[number]
        # Whatever is built on the view keeps this object alive.
        lease = (ctypes.c_char * len(slot)).from_buffer(slot)
        self._viewed.add(number)
        weakref.finalize(lease, _free, slot, self._viewed, number, os.getpid()).atexit = False
        view = memoryview(lease).cast("B")[_HEADER : _HEADER + size]
        return view if len(self._viewed) <= _MOST_VIEWS else memoryview(bytearray(view))

    def close(self) -> None:
        """A slot that is still viewed stays mapped until its views go."""
        self._slots.clear()


def _free(slot: mmap.mmap, viewed: set[int], number: int, owner: int) -> None:
    if os.getpid() == owner:  # a forked child may collect its copy of a view that the owner still uses
        viewed.discard(number)
        slot[0] = 0


def _nameless_file() -> int:
    if sys.platform == "linux":
        descriptor: int = _libc.memfd_create(b"pipeplugin", 1)  # some builds of Python lack os.memfd_create
        if descriptor >= 0:
            return descriptor
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _map(descriptor: int) -> mmap.mmap:
    """Map a file over an anonymous mapping, since `mmap(descriptor)` would keep a descriptor while a batch is held."""
    slot = mmap.mmap(-1, os.fstat(descriptor).st_size, flags=mmap.MAP_PRIVATE)
    address, access = _address(slot), mmap.PROT_READ | mmap.PROT_WRITE
    if _libc.mmap(address, len(slot), access, mmap.MAP_SHARED | _MAP_FIXED, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), "Could not map shared memory")
    return slot


def _address(buffer: bytes | memoryview | mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))
