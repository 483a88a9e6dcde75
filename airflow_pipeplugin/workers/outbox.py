"""Gathers small values into one message, without making anyone wait for them."""

import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

from airflow_pipeplugin.workers.bundles import Bundle, Fresh
from airflow_pipeplugin.workers.protocol import Message, Values

MESSAGE_SECONDS = 0.005
MESSAGE_BYTES = 1 << 19


class Outbox:
    def __init__(self, send: Callable[[Message], None], pack: Callable[[Any], tuple[Any, int]]) -> None:
        self.send = send
        self._pack = pack
        self._lock = threading.Lock()
        self._values: list[Any] = []
        self._nbytes = 0
        self.begin(0)

    def begin(self, conversation: int) -> None:
        self._conversation = conversation
        self._since = perf_counter()

    def put(self, value: Any) -> int:
        """Take the value as it is now, since its maker may change it later. Returns its size."""
        try:
            packed, size = (value, value.nbytes) if type(value) is Fresh else self._pack(value)
        except Exception as error:
            error.add_note("A worker could not send this record. Keep to values that can be pickled.")
            raise
        with self._lock:
            self._values.append(packed)
            self._nbytes += size
        return size

    def full(self) -> bool:
        return self._nbytes >= MESSAGE_BYTES

    def late(self) -> bool:
        return perf_counter() - self._since >= MESSAGE_SECONDS

    def flush(self, *, pause: bool = False, stop: bool = False) -> bool:
        """Send what has gathered, and say whether there was anything. Another thread may call this."""
        with self._lock:
            if not self._values and not pause:
                return False
            now = perf_counter()
            values = Bundle.of(self._values) or [
                self._pack(value.batch)[0] if type(value) is Fresh else value for value in self._values
            ]
            self.send(Values(self._conversation, values, self._nbytes, now - self._since, pause, stop))
            self._values, self._nbytes, self._since = [], 0, now
            return True
