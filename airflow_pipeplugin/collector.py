"""Keeps the garbage collector out of work that makes no garbage, such as imports and analysis."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """What is allocated meanwhile would set off collections, and with torch loaded a full one takes 70 ms."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
