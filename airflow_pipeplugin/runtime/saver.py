"""Decides when a task commits, and stamps each commit with what it was made from."""

from typing import Any

from airflow_pipeplugin.runtime.fingerprint.task import Fingerprint, differences
from airflow_pipeplugin.runtime.reporting import Reporter
from airflow_pipeplugin.runtime.termination import Termination
from airflow_pipeplugin.state.journal import Journal

LOOK_SECONDS = 0.05


class StartOver(BaseException):
    """The saved progress cannot be used. It passes through the user's `except Exception`."""


class Saver:
    def __init__(
        self, journal: Journal, fingerprint: Fingerprint, every: float, reporter: Reporter, termination: Termination
    ) -> None:
        self.journal, self.fingerprint, self.every = journal, fingerprint, every
        self.reporter, self.termination = reporter, termination
        self.look_every = min(every, LOOK_SECONDS)  # between two looks, a loop need not ask whether a commit is due

    def restore(self) -> Any:
        """The work of the last commit; None if there is none, or if it was made from other code or input."""
        saved = self.journal.restore()
        if saved is None:
            return None
        if changes := differences(saved["fingerprint"], self.fingerprint):
            self.reporter.started_over(changes)
            return None
        if saved["done"]:
            self.reporter.resumed(saved["done"])
        return saved["work"]

    def due(self) -> bool:
        return self.termination.requested or self.journal.due(self.every)

    def commit(self, work: Any, *, wait: bool = False, progress: bool = True) -> None:
        """Without `progress`, the commit only freezes the input."""
        state = {"fingerprint": self.fingerprint, "done": self.reporter.work_done() if progress else None, "work": work}
        if wait or not progress or not self.every or self.termination.requested:
            self.journal.commit(state)
        else:
            self.journal.commit_later(state)
        self.reporter.committed()
        self.termination.check()
