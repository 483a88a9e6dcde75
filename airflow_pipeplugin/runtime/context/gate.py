"""The moments at which a commit would save something half done."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from airflow_pipeplugin.runtime.folders import Folders
from airflow_pipeplugin.runtime.workspace import Unit

log = logging.getLogger(__name__)


class Gate:
    def __init__(self, folders: Folders, unit: Unit) -> None:
        self.loop_was_left = False
        self._folders, self._unit = folders, unit
        self._callers_error = sys.exception()  # the job may be run from an `except` block
        self._held: BaseException | None = None
        self._warned: set[str] = set()

    def is_open(self) -> bool:
        self.raise_held()
        if self.loop_was_left and sys.exception() not in (None, self._callers_error):
            return False  # in an `except` or a `finally`, perhaps on the way out of a half-finished batch
        if name := self._folders.file_in_use():
            self.warn(f"nothing is committed while {name} is open; close a folder's binary files after each batch")
            return False
        return True

    @contextmanager
    def holding_errors(self) -> Iterator[None]:
        """Python ignores what a generator raises as it is dropped, even a timeout, so that is raised later."""
        try:
            yield
        except BaseException as error:
            self._held = error

    def raise_held(self) -> None:
        if self._held:
            raise self._held

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s: %s", self._unit, message)
