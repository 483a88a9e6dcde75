"""Stand-ins for values that exist only when a task runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Blob:
    """The value of a blob, as a source's path or in a stage's `args`."""

    name: str


@dataclass(frozen=True)
class Conn:
    """An Airflow connection. It is looked up in the task's own process and never stored."""

    conn_id: str
