"""The facts of a run, for `pipeplugin status` and the page. Reading them needs no user code and unpickles nothing."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from airflow_pipeplugin.data.dataset import Dataset, datasets_relative_to
from airflow_pipeplugin.data.sinks.manifest import DatasetError
from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.model import own_workspace
from airflow_pipeplugin.plan.printer import print_plan
from airflow_pipeplugin.runtime.attempts import AttemptStatus, Pace, attempt_statuses, pace_of
from airflow_pipeplugin.runtime.reporting import LONGEST_TEXT
from airflow_pipeplugin.runtime.workspace import Attempt, Result, RunFolder, RunRecord, Unit, unit_of
from airflow_pipeplugin.state import codec

REJECTED_SHOWN = 100  # of each task


@dataclass(kw_only=True)
class TaskStatus(Pace):
    """A task, in one epoch if it runs in each."""

    id: str
    group: str
    name: str
    epoch: int  # 0 outside the epochs
    state: str  # "waiting", or the outcome that counts for the whole task
    attempts: list[AttemptStatus]
    numbers: dict[str, float] = field(default_factory=dict)  # its numeric blobs
    rejected_records: list[dict[str, Any]] = field(default_factory=list)  # the first few: file, line, cause, record


@dataclass(kw_only=True)
class RunStatus:
    job: str
    dag_id: str
    group_id: str
    run_id: str
    state: str  # "running", "silent", "failed" or "success"
    started: float
    updated: float
    epochs: int
    max_epochs: int
    saved_seconds: float
    params: dict[str, Any]
    tasks: list[TaskStatus]
    series: dict[str, dict[int, float]]  # each numeric blob's value at the end of each epoch
    warnings: list[dict[str, Any]]
    plan: str


def read_status(folder: RunFolder, *, private: bool = True, over: bool = False) -> RunStatus:
    """Without `private`, records and errors are left out. `over` says that no attempt can still be alive."""
    record, plan, notes = folder.started(), folder.plan(), folder.attempts()
    last_epoch = folder.last_epoch(plan, record)  # a cleared run may stop sooner than it did before
    tasks = list(_tasks(folder, plan, [note for note in notes if note.unit.epoch <= last_epoch], private, over))
    series: dict[str, dict[int, float]] = defaultdict(dict)
    for task in tasks:
        for name, value in task.numbers.items() if task.epoch else ():
            series[name][task.epoch] = value
    updated = max([record.finished or record.started, *(note.updated for note in notes)])
    return RunStatus(
        job=record.job,
        dag_id=record.dag_id,
        group_id=record.group_id,
        run_id=record.run_id,
        state=_state(record, tasks, over),
        started=record.started,
        updated=updated,
        epochs=folder.epochs(plan, record),
        max_epochs=record.max_epochs if any(task.epoch for task in tasks) else 0,
        saved_seconds=sum(attempt.saved_seconds for task in tasks for attempt in task.attempts),
        params=record.params,
        tasks=tasks,
        series=dict(series),
        warnings=record.warnings,
        plan=print_plan(plan),
    )


def _tasks(folder: RunFolder, plan: pb.Plan, notes: list[Attempt], private: bool, over: bool) -> Iterator[TaskStatus]:
    by_task: dict[str, dict[int, list[Attempt]]] = defaultdict(lambda: defaultdict(list))
    for note in notes:
        by_task[note.unit.task][note.unit.epoch].append(note)
    results = _results(folder, {note.unit.whole for note in notes})
    now = math.inf if over else time.time()
    for task in [*plan.tasks, *(stop for stop in plan.stops if stop.id in by_task)]:
        for epoch in sorted(by_task[task.id]) or [unit_of(task, None).epoch]:
            unit = Unit(task.id, epoch)
            status = _task(task, epoch, attempt_statuses(by_task[task.id][epoch], now, private), results.get(unit))
            if (result := results.get(unit)) and task.HasField("pipe"):
                if private and status.rejected:
                    status.rejected_records = _rejected(folder.on(own_workspace(plan, task)), unit, result)
            else:
                noted = _noted_rejections(by_task[task.id][epoch])
                status.rejected = max(status.rejected, len(noted))
                status.rejected_records = noted[:REJECTED_SHOWN] if private else []
            yield status


def _results(folder: RunFolder, units: set[Unit]) -> dict[Unit, Result | None]:
    return dict(folder.storage.each(lambda unit: (unit, folder.result(unit)), units))


def _task(task: pb.Task, epoch: int, attempts: list[AttemptStatus], result: Result | None) -> TaskStatus:
    latest = {(attempt.phase, attempt.shard): attempt.outcome for attempt in attempts}.values()
    state = next((state for state in ("running", "silent", "failed", "killed") if state in latest), "running")
    status = TaskStatus(
        id=task.id,
        group=task.group,
        name=task.name,
        epoch=epoch,
        state="success" if result is not None else state if attempts else "waiting",
        attempts=attempts,
        **vars(pace_of(attempts, task.shards)),
    )
    if result is not None:
        status.records = result.get("records", status.records)
        status.rejected = result.get("rejected", status.rejected)
        status.fraction, status.seconds_left = 1.0, None
        previews = {name: blob.get("preview") for name, blob in result["blobs"].items()}
        status.numbers = {name: value for name, value in previews.items() if type(value) in (int, float)}
    return status


def _noted_rejections(notes: list[Attempt]) -> list[dict[str, Any]]:
    """Those of each shard's latest attempt, and of the attempts that it resumed."""
    found: dict[Unit, list[dict[str, Any]]] = {}
    for note in notes:
        earlier = found.get(note.unit, []) if note.resumed else []
        found[note.unit] = earlier + note.rejected
    return list(
        {(each["file"], each["line"], each["cause"]): each for some in found.values() for each in some}.values()
    )


def _rejected(home: RunFolder, unit: Unit, result: Result) -> list[dict[str, Any]]:
    """Nothing if the dataset has been replaced since, or lies on a node that this machine cannot reach."""
    (blob,) = result["blobs"].values()
    try:
        with datasets_relative_to(home.workspace):
            dataset: Dataset = codec.decode(home.unit(unit).read(blob["file"]))
        return [
            {"file": each.file, "line": each.line, "cause": _cut(each.cause), "record": _cut(each.record)}
            for each in islice(dataset.iter_rejected(), REJECTED_SHOWN)
        ]
    except DatasetError, OSError:
        return []


def _cut(text: str) -> str:
    """Short enough to show, and valid UTF-8."""
    ending = f"… ({len(text) - LONGEST_TEXT:,} more)" if len(text) > LONGEST_TEXT else ""
    return text[:LONGEST_TEXT].encode(errors="backslashreplace").decode() + ending


def _state(record: RunRecord, tasks: list[TaskStatus], over: bool) -> str:
    states = {task.state for task in tasks}
    if "running" in states and not over:
        return "running"
    if states & {"failed", "killed"}:
        return "failed"
    if "silent" in states:
        return "silent"
    if record.finished and "waiting" not in states:
        return "success"
    return "failed" if over else "running"
