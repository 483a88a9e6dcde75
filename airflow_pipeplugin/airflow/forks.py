"""Keeps forked workers off the task's line to Airflow, where two callers would get each other's replies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from airflow.sdk.exceptions import AirflowSecretsBackendAccessDenied
from airflow.sdk.execution_time import task_runner


class _ClosedLine:
    def __init__(self, line: Any) -> None:
        self._line = line  # kept, because collecting it would close the descriptor for reuse

    def send(self, msg: object) -> NoReturn:
        # Airflow turns any other error into "not found".
        raise AirflowSecretsBackendAccessDenied(
            f"A worker process cannot ask Airflow for anything ({type(msg).__name__}). "
            "Look the value up in the task, or pass it in with args={'name': Conn('id')} or a Blob."
        )

    asend = send


@contextmanager
def forks_cannot_call_airflow() -> Iterator[None]:
    active = True

    def close_line() -> None:
        if active and hasattr(task_runner, "SUPERVISOR_COMMS"):
            task_runner.SUPERVISOR_COMMS = _ClosedLine(task_runner.SUPERVISOR_COMMS)  # type: ignore[assignment]

    os.register_at_fork(after_in_child=close_line)
    try:
        yield
    finally:
        active = False  # a hook cannot be removed, and `dag.test()` goes on in this process
