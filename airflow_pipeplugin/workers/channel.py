"""Messages between two processes. Only small frames cross the socket; the rest lies in shared memory."""

import pickle
import select
import socket
import struct
import threading
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from airflow_pipeplugin.workers.packing import Packed, Packer, quickened, unpack
from airflow_pipeplugin.workers.protocol import Message, flattened, rebuilt
from airflow_pipeplugin.workers.slots import IncomingSlots, OutgoingSlots

# A frame starts with a slot's number, or one of these two, and the length of the message.
_FRAME = struct.Struct("<qq")
_INLINE, _NEW_SLOT = -1, -2
_LONGEST_INLINE = 1024


class Channel:
    """One end. Any thread may send; one may receive."""

    def __init__(self, connection: socket.socket, pickler: type[pickle.Pickler] = pickle.Pickler) -> None:
        connection.setblocking(True)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        self._socket = connection
        self._pickler = pickler
        self._lock = threading.RLock()
        self._outgoing = OutgoingSlots(self._announce)
        self._incoming = IncomingSlots()
        self._packer = Packer(self._outgoing, pickler)
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Message) -> None:
        """Sending to a process that has gone does nothing: `receive` will tell."""
        parts: list[Any] = []
        quickened(self._pickler)(SimpleNamespace(write=parts.append), protocol=5).dump(flattened(message))
        parts = [pickle.PickleBuffer(part).raw() for part in parts]
        size = sum(map(len, parts))
        with self._lock:
            if size <= _LONGEST_INLINE:
                self._write(b"".join([_FRAME.pack(_INLINE, size), *parts]))
            else:
                self._write(_FRAME.pack(*self._outgoing.copy(parts)))

    def receive(self, timeout: float | None = None) -> Message | None:
        """The next message, or None if none came in time. Raises `EOFError` once the other end is closed."""
        while self._poll.poll(None if timeout is None else timeout * 1000):
            try:
                frame, descriptors, _, _ = socket.recv_fds(self._socket, _FRAME.size, 1)
            except ConnectionError:
                raise EOFError from None
            if not frame:
                raise EOFError
            slot, size = _FRAME.unpack(frame)
            if slot != _NEW_SLOT:
                span = (slot, size)
                return rebuilt(*pickle.loads(self._socket.recv(size)) if slot == _INLINE else self._incoming.load(span))
            if not descriptors:
                raise OSError("Could not receive shared memory: this process has too many open files (see ulimit -n)")
            self._incoming.add(descriptors[0])
        return None

    def pack(self, value: Any) -> tuple[Packed, int]:
        with self._lock:
            return self._packer.pack(value)

    def unpack(self, packed: Packed) -> Any:
        return unpack(packed, self._incoming)

    def lend(self, size: int) -> memoryview:
        with self._lock:
            return self._outgoing.lend(size)

    def close(self) -> None:
        self._socket.close()
        self._outgoing.close()
        self._incoming.close()

    def _announce(self, descriptor: int) -> None:
        self._write(_FRAME.pack(_NEW_SLOT, 0), [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptor))])

    def _write(self, frame: bytes, extras: Any = ()) -> None:
        with suppress(ConnectionError):
            self._socket.sendmsg([frame], extras, getattr(socket, "MSG_NOSIGNAL", 0))
