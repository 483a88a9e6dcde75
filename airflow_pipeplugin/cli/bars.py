"""Progress bars for a run on a terminal: one line for each task, which its epochs and shards share."""

import logging
import os
import sys
from typing import Self

from rich.console import Console
from rich.logging import RichHandler
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from airflow_pipeplugin.runtime.workspace import Attempt, Unit


class Bars:
    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=Console(stderr=True),
            redirect_stdout=sys.stdout.isatty(),
        )
        self._bars: dict[str, tuple[TaskID, Unit]] = {}
        streams = sys.stdout, sys.stderr

        def bypass() -> None:
            """A forked worker must not draw, nor wait for a lock that the drawing thread held."""
            if self._progress.live.is_started:
                sys.stdout, sys.stderr = streams

        os.register_at_fork(after_in_child=bypass)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def log_handler(self) -> logging.Handler:
        return RichHandler(console=self._progress.console, show_path=False)

    def show(self, note: Attempt) -> None:
        unit, progress = note.unit, note.progress or {}
        if unit.task not in self._bars:
            self._bars[unit.task] = self._progress.add_task(str(unit), total=None, detail=""), unit
        bar, shown = self._bars[unit.task]
        if shown != unit:
            self._bars[unit.task] = bar, unit
            self._progress.reset(bar, description=str(unit), detail="")
        counts = [f"{progress[what]:,} {what}" for what in ("records", "rejected") if progress.get(what)]
        fraction = 1 if note.outcome == "success" else progress.get("fraction")
        detail = "failed" if note.outcome == "failed" else ", ".join(counts)
        self._progress.update(bar, total=None if fraction is None else 1, completed=fraction, detail=detail)
