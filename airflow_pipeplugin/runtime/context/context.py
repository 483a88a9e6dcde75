"""What a task's function gets as `ctx`."""

import logging
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from airflow_pipeplugin.arguments import is_whole
from airflow_pipeplugin.data.stream import Setting, Streamable
from airflow_pipeplugin.runtime.context import sites
from airflow_pipeplugin.runtime.context.feed import Feed
from airflow_pipeplugin.runtime.context.tracker import Tracker
from airflow_pipeplugin.runtime.workspace import RunRecord


class Context:
    """`epoch` and `attempt` count from 1. `seed` differs for each task and epoch, and is the same in every attempt."""

    def __init__(self, tracker: Tracker, setting: Setting, run: RunRecord, epoch: int, log: logging.Logger) -> None:
        self._tracker, self._setting, self._run = tracker, setting, run
        self.epoch = epoch
        self.attempt = tracker.saver.reporter.note.attempt
        self.run_id = run.run_id
        self.seed = setting.seed % 2**32  # the most that every library takes
        self.log = log

    @property
    def logical_date(self) -> datetime:
        return datetime.fromisoformat(self._run.logical_date)

    def resume(self, /, **initial: Any) -> Any:
        """A namespace of values that are saved with every commit. On a retry it holds those of the last one.

        Mutable values, and objects with `state_dict` and `load_state_dict`, are restored in place.
        """
        return self._tracker.declare(initial, keep=False).namespace

    def keep(self, /, **initial: Any) -> Any:
        """As `resume`, and carried into the next epoch: for an optimizer or a scheduler."""
        return self._tracker.declare(initial, keep=True).namespace

    def feed(self, source: Streamable, *, workers: int | None = None, batches: int | None = None) -> Feed:
        """Iterate over a pipe or a `Loader`, and commit between batches.

        With `batches`, an epoch takes that many and the next one carries on from there.
        """
        if not hasattr(source, "open") or not hasattr(source, "__iter__"):
            raise TypeError(
                f"ctx.feed takes a pipe or a Loader, not {type(source).__name__}. "
                "Wrap what a sink wrote in read_parquet() or read_jsonl(), a list of records in from_items(), "
                "and a torch dataset in Loader()"
            )
        if getattr(source, "sink", None):
            raise ValueError("ctx.feed takes a pipe without a sink. To write a dataset, give the pipe to group.add()")
        for name, count, least in (("batches", batches, 1), ("workers", workers, 0)):
            if count is not None and not (is_whole(count) and count >= least):
                raise ValueError(f"ctx.feed: {name} is a whole number of at least {least}, not {count!r}")
        return Feed(source, replace(self._setting, workers=workers), batches, self._tracker)

    def checkpoint(self) -> None:
        """Commit now. Inside a feed loop the current batch counts as consumed, so call it last in the loop's body."""
        self._tracker.checkpoint(sites.here())

    def folder(self) -> Path:
        """An empty local folder. Returned, its files become the blob, which readers get as a local path."""
        return self._tracker.folder()
