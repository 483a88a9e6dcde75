"""The operator options that follow from a plan."""

import re
from datetime import timedelta
from typing import Any
from urllib.parse import quote

from airflow.sdk import Asset

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.model import CompiledJob
from airflow_pipeplugin.plan.printer import print_task

RETRIES = 3
RETRY_DELAY = timedelta(seconds=2)  # Airflow adds up to as much again
RETRY_BACKOFF = 3.0


def retry_defaults(default_args: dict[str, Any]) -> dict[str, Any]:
    """Our retry options, less those that the user has set for the whole DAG or group."""
    ours = {"retries": RETRIES, "retry_delay": RETRY_DELAY, "retry_exponential_backoff": RETRY_BACKOFF}
    if "retry_delay" in default_args:
        del ours["retry_exponential_backoff"]
    return {name: value for name, value in ours.items() if name not in default_args}


def task_options(compiled: CompiledJob, task: pb.Task) -> dict[str, Any]:
    """What all the operators of one task share. The user's own options win."""
    options: dict[str, Any] = {"doc_md": as_markdown(print_task(task))}
    if task.node and (queue := compiled.nodes[task.node].queue):
        options["queue"] = queue
    if task.pipe.remembers and task.shards == 1:
        options["max_active_tis_per_dag"] = 1
    options.update(compiled.options[task.id])
    if isinstance(timeout := options.get("execution_timeout"), (int, float)):
        options["execution_timeout"] = timedelta(seconds=timeout)
    return options


def with_sink_outlet(task: pb.Task, outlets: Any) -> list[Any]:
    """The user's outlets and the asset of the task's sink, which is named by its path as written, template and all."""
    found = list(outlets) if isinstance(outlets, (list, tuple, set)) else [outlets] if outlets else []
    if task.pipe.sink and not any(is_sink(outlet, task) for outlet in found):
        found.append(_sink_asset(task))
    return found


def is_sink(outlet: object, task: pb.Task) -> bool:
    return isinstance(outlet, Asset) and outlet.uri == _sink_asset(task).uri


def _sink_asset(task: pb.Task) -> Asset:
    """Airflow's database refuses a URI that is not ASCII, and its parser one with a bracket in the host."""
    refused = r"[^\x00-\x7f]|[][]" if "://" in task.pipe.sink else r"[^\x00-\x7f]"
    return Asset(re.sub(refused, lambda match: quote(match[0], errors="surrogateescape"), task.pipe.sink))


def as_markdown(text: str) -> str:
    """A code block whose fence is longer than any in the text, so that nothing in it is taken for markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text + " ``"))))
    return f"{fence}python\n{text.rstrip()}\n{fence}"
