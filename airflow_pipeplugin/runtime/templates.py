"""Jinja templates in the paths of sources and sinks."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from types import SimpleNamespace
from typing import Any

# Those of Airflow's macros that paths use, for a run without Airflow.
MACROS = SimpleNamespace(
    datetime=datetime,
    timedelta=timedelta,
    ds_add=lambda ds, days: f"{datetime.fromisoformat(ds) + timedelta(days):%Y-%m-%d}",
    ds_format=lambda ds, given, wanted: datetime.strptime(ds, given).strftime(wanted),
)


def date_values(date: datetime) -> dict[str, Any]:
    """What a template knows of the run's date, under Airflow's names."""
    import pendulum

    return {
        "logical_date": pendulum.instance(date),
        "ds": date.strftime("%Y-%m-%d"),
        "ds_nodash": date.strftime("%Y%m%d"),
        "ts": date.isoformat(),
        "ts_nodash": date.strftime("%Y%m%dT%H%M%S"),
    }


def render(template: str, values: Mapping[str, Any]) -> str:
    from jinja2 import StrictUndefined, TemplateError
    from jinja2.sandbox import SandboxedEnvironment

    try:
        return SandboxedEnvironment(undefined=StrictUndefined).from_string(template).render(values)
    except TemplateError as error:
        known = ", ".join(sorted(values))
        raise ValueError(f"cannot fill in the path {template!r}: {error}. A local run knows {known}") from error
