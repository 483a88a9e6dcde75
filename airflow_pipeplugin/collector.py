"""When the garbage collector runs. As it counts objects, it comes too often for imports and too late for arrays."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

FIRST_SECONDS = 1.0
PATIENCE = 50  # the work between two collections lasts at least this many times as long as one

_paused = False
os.register_at_fork(after_in_child=lambda: gc.enable() if _paused else None)  # a child may never end the pause


@contextmanager
def collector_paused() -> Iterator[None]:
    """What is allocated meanwhile would set off collections, and with torch loaded a full one takes 70 ms."""
    global _paused
    if was_enabled := gc.isenabled():
        _paused = True
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
            _paused = False


class Sweeper:
    """Frees what cycles hold, such as a caught error's frames, as often as that costs little."""

    def __init__(self) -> None:
        self._due = monotonic() + FIRST_SECONDS

    def sweep(self) -> None:
        if (began := monotonic()) >= self._due and gc.isenabled():
            gc.collect()
            self._due = began + PATIENCE * (monotonic() - began)
