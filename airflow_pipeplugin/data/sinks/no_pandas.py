"""pyarrow imports pandas just to ask whether a list is a Series, which doubles a worker's memory."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa


class _Finder(threading.local):
    refusing = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas" and self.refusing:
            raise ModuleNotFoundError(name)


# pyarrow remembers that it found no pandas, and user code may want pandas later. Only a private name makes it forget.
_memory = getattr(pa.lib, "_pandas_api", None)
_forget = vars(type(_memory)).get("__init__")

_finder = _Finder()
sys.meta_path.insert(0, _finder)


@contextmanager
def without_pandas() -> Iterator[None]:
    """Within this, in this thread, pyarrow finds no pandas unless someone has imported it already."""
    if _forget is None or "pandas" in sys.modules or _finder.refusing:
        yield
        return
    _finder.refusing = True
    try:
        yield
    finally:
        _finder.refusing = False
        _forget(_memory)
