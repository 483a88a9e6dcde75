"""What a task needs from whatever runs it: Airflow, or the local runner."""

import logging
from typing import Any, Protocol

from airflow_pipeplugin.runtime.workspace import Attempt


class Host(Protocol):
    """Its methods are called only from the thread that called `run_task`, except for `render` and `report`."""

    @property
    def attempt(self) -> int | None:
        """Counts from 1. None leaves the counting to the run folder."""

    @property
    def log(self) -> logging.Logger:
        """What the user's code gets as `ctx.log`."""

    @property
    def round(self) -> str:
        """The same for a retry and different after a clear, when a finished task must run afresh."""

    def before_claim(self) -> None:
        """Raise if the host has given up on this attempt, so that it cannot take over from a newer one."""

    def render(self, template: str) -> str:
        """Fill in a path. It is called only for text that holds template syntax."""

    def redact(self, text: str) -> str:
        """Mask the secrets that the host knows of, before text is stored."""

    def remember(self, progress: dict[str, Any]) -> None:
        """Keep a small JSON value, outside the workspace, for this unit's later attempts."""

    def known(self) -> dict[str, Any] | None:
        """What an earlier attempt remembered."""

    def report(self, note: Attempt) -> None:
        """Told of the attempt when it starts and ends, and several times a second in between. It must be quick."""
