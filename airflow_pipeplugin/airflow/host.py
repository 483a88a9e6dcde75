"""What Airflow gives a running task: its attempt, its round, its templates and a memory outside the workspace."""

import logging
import secrets
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context
from airflow.sdk.log import redact  # type: ignore[attr-defined]

from airflow_pipeplugin.runtime.templates import date_values

if TYPE_CHECKING:
    from airflow_pipeplugin.runtime.workspace import Attempt

TOKEN = "pipeplugin_token"
PROGRESS = "pipeplugin_progress"
ALONE = "pipeplugin_alone"


def run_date(context: Context) -> datetime:
    """Manual and asset-triggered runs may have no logical date."""
    return context.get("logical_date") or context["dag_run"].run_after


class AirflowHost:
    """The runtime's `Host`, on the task state store."""

    log = logging.getLogger("airflow.task")

    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context["task_state_store"]

    @property
    def attempt(self) -> int:
        return self._context["ti"].try_number

    @property
    def round(self) -> str:
        """Each way of clearing changes at least one of these three, and a retry changes none."""
        return f"{self._token}.{self._context['ti'].max_tries}.{self._context['dag_run'].clear_number}"

    def before_claim(self) -> None:
        self._store.set(TOKEN, self._token)  # Airflow refuses the write of an attempt that it has replaced

    def render(self, template: str) -> str:
        values = {**date_values(run_date(self._context)), **self._context}
        return self._context["dag"].get_template_env(force_sandboxed=True).from_string(template).render(values)

    def remember(self, progress: dict[str, Any]) -> None:
        self._store.set(PROGRESS, {"round": self.round, "progress": progress})

    def known(self) -> dict[str, Any] | None:
        """A clear forgets it, as the way out for a task whose workspace was deleted."""
        stored: Any = self._earlier_token and self._store.get(PROGRESS)  # a first attempt is spared the request
        return stored["progress"] if stored and stored["round"] == self.round else None

    def report(self, note: Attempt) -> None:
        """The page reads the notes from the workspace."""

    def redact(self, text: str) -> str:
        return str(redact(text))

    @property
    def alone(self) -> bool:
        """Whether, in this round, the last phase of a sharded task has taken on all its phases."""
        return self._store.get(ALONE) == self.round

    def go_alone(self) -> None:
        self._store.set(ALONE, self.round)

    @cached_property
    def _token(self) -> str:
        return str(self._earlier_token or secrets.token_hex(8))

    @cached_property
    def _earlier_token(self) -> object:
        return self._store.get(TOKEN)
