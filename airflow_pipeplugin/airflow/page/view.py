"""A run's facts as HTML. Every value is escaped, and the policy lets nothing else run or load."""

import base64
import hashlib
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from airflow_pipeplugin.airflow.page import chart
from airflow_pipeplugin.runtime import wording
from airflow_pipeplugin.runtime.status import RunStatus, TaskStatus

_ASSETS = Path(__file__).with_name("assets")
_STYLE, _SCRIPT = ((_ASSETS / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))


def _allowed(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        f"default-src 'none'; style-src {_allowed(_STYLE)}; script-src {_allowed(_SCRIPT)}; connect-src 'self'; "
        "base-uri 'none'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
}


def _tasks_in(job: RunStatus, group: str) -> list[list[TaskStatus]]:
    """Each task of a group, with all its epochs. A stop condition is shown only if it needs attention."""
    shown = (
        task
        for task in job.tasks
        if task.group == group or (group == "epoch" and task.group == "stop" and task.state == "failed")
    )
    return [list(epochs) for _, epochs in groupby(shown, attrgetter("id"))]


_environment = Environment(
    loader=FileSystemLoader(_ASSETS), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_environment.globals.update(words=wording, chart=chart, tasks_in=_tasks_in, style=_STYLE, script=_SCRIPT)
_environment.filters.update(percent="{:.1%}".format, tail=lambda path: "/".join(path.split("/")[-2:]))


def render(jobs: list[RunStatus], *, has_jobs: bool, live: bool, private: bool, problem: str | None) -> str:
    page = _environment.get_template("page.html")
    return page.render(jobs=jobs, has_jobs=has_jobs, live=live, private=private, problem=problem)
