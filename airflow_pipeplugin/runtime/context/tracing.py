"""Follows the task's thread line by line for a short while, to act at a moment that no call of ours marks."""

import sys
from collections.abc import Callable, Container
from types import FrameType
from typing import Any

from airflow_pipeplugin.runtime.context import sites


class Trace:
    """Calls `on_line` ahead of each line of the functions that are running now, and of later ones with these names."""

    def __init__(self, on_line: Callable[[FrameType], None], names: Container[str] = ()) -> None:
        self._on_line, self._names = on_line, names
        self._debugger = sys.gettrace()
        self._frames = {frame: frame.f_trace for frame in sites.frames()}
        self._stopped = False
        sys.settrace(self._trace)
        for frame in self._frames:
            frame.f_trace = self._trace

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            sys.settrace(self._debugger)
            for frame, tracer in self._frames.items():
                frame.f_trace = tracer
            self._frames.clear()

    def _trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line" and not self._stopped:
            self._on_line(frame)
        return self._trace if event == "call" and frame.f_code.co_name in self._names else None
