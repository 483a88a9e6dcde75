"""SIGTERM: give a loop a moment to reach its next commit, and then unwind."""

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, Self

GRACE_SECONDS = 3.0


class TerminatedError(RuntimeError):
    """The task was told to stop before it had finished."""


class _Unwind(BaseException):
    """Passes through the user's `except Exception`."""


class Termination:
    """Handles SIGTERM while it is entered, and leaves with `TerminatedError` if one came."""

    def __init__(self) -> None:
        self.requested = False
        self.commit_ahead: Callable[[], bool] = lambda: False  # whether waiting would save anything
        self._unwinding = False
        self._previous: Any = None
        self._timer: threading.Timer | None = None
        self._pid = os.getpid()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = signal.signal(signal.SIGTERM, self._handle) or signal.SIG_DFL
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._unwinding = True
        self.commit_ahead = lambda: False  # the old one leads back here, and would keep the task's values in memory
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        if self._previous is not None:
            signal.signal(signal.SIGTERM, self._previous)
        if self.requested and not isinstance(error, TerminatedError):
            cause = None if isinstance(error, _Unwind) else error
            raise TerminatedError("stopped by SIGTERM; a retry carries on from the last commit") from cause

    def check(self) -> None:
        if self.requested:
            self._unwinding = True
            raise _Unwind

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._pid:  # a process that the user's code forked
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        if self._unwinding:
            return
        patient = not self.requested and self.commit_ahead()
        self.requested = True
        if not patient:
            self.check()
        self._timer = threading.Timer(GRACE_SECONDS, signal.pthread_kill, (threading.get_ident(), number))
        self._timer.start()
