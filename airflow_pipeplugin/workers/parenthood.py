"""Lets any process start workers, also one that descends from a Celery worker."""

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import process
from typing import Any


@contextmanager
def children_allowed() -> Iterator[None]:
    """Celery's processes pass on two settings that make `multiprocessing` refuse to start a child.

    They are daemonic, a guard against orphans, which our workers never become. And their key is of a class of Celery's
    own, which cannot be sent to a spawned child.
    """
    current: Any = multiprocessing.current_process()
    inherited = current._config
    key = process.AuthenticationString(inherited["authkey"])  # type: ignore[attr-defined]
    current._config = {**inherited, "daemon": False, "authkey": key}
    try:
        yield
    finally:
        current._config = inherited
