"""The four things that a runner does: start a run, run a task, end an epoch and finish the run."""

import logging
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from airflow_pipeplugin.data.dataset import datasets_relative_to
from airflow_pipeplugin.plan.model import CompiledJob, required_inputs
from airflow_pipeplugin.runtime.assignment import Assignment
from airflow_pipeplugin.runtime.execution import execute
from airflow_pipeplugin.runtime.fingerprint.task import Fingerprint, code_of
from airflow_pipeplugin.runtime.host import Host
from airflow_pipeplugin.runtime.outputs import encode_blob
from airflow_pipeplugin.runtime.termination import Termination
from airflow_pipeplugin.runtime.workspace import RunFolder, RunRecord, Unit, safe_name, unit_of

log = logging.getLogger(__name__)

Codes = Mapping[str, Fingerprint] | None  # by task id, where the runner has worked them out already


class RunArgumentError(ValueError):
    """A run was given a param or an input that the job does not take, or lacks one that it needs."""


def start_run(
    compiled: CompiledJob,
    folder: RunFolder,
    *,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    logical_date: datetime | None = None,
    max_epochs: int | None = None,
) -> RunRecord:
    """Store the plan and what the run is given. Whatever a resume does not give again stays as it was."""
    plan, earlier = compiled.plan, folder.record()
    given = earlier.overrides if earlier else {"params": {}, "max_epochs": None}
    given = {"params": {**given["params"], **(params or {})}, "max_epochs": max_epochs or given["max_epochs"]}
    stored_inputs = dict(earlier.inputs) if earlier else {}
    _check_names(compiled, params or {}, inputs or {}, stored_inputs)
    if not earlier:
        folder.storage.probe()
    for name, value in (inputs or {}).items():
        with datasets_relative_to(folder.workspace):
            pieces, digest = encode_blob(value, name, compiled.allow_pickle)
        stored_inputs[name] = {"file": f"inputs/{safe_name(name)}.{digest}", "digest": digest}
        folder.storage.write(stored_inputs[name]["file"], pieces)
    date = _with_zone(logical_date) if logical_date else datetime.now(UTC)
    record = RunRecord(
        job=plan.name,
        dag_id=folder.dag_id,
        group_id=folder.group_id,
        run_id=folder.run_id,
        logical_date=earlier.logical_date if earlier and not logical_date else date.isoformat(),
        started=earlier.started if earlier else time.time(),
        max_epochs=given["max_epochs"] or plan.max_epochs,
        params={name: given["params"].get(name, default) for name, default in compiled.params.items()},
        overrides=given,
        inputs=stored_inputs,
        warnings=[vars(finding) for finding in compiled.warnings],
    )
    folder.write_plan(plan)
    folder.write_record(record)
    return record


def run_task(
    compiled: CompiledJob,
    folder: RunFolder,
    task_id: str,
    host: Host,
    *,
    epoch: int | None = None,
    phase: str | None = None,
    shard: int | None = None,
    codes: Codes = None,
) -> dict[str, Any]:
    """Returns a small JSON summary: for each blob its number, its dataset's URL or None; and a pipe's counts."""
    task = compiled.tasks[task_id]
    unit = unit_of(task, epoch)
    if phase and phase != compiled.last_phase(task):
        unit = Unit(unit.task, unit.epoch, phase, shard)
    with Termination():
        assignment = Assignment(compiled, folder, host, unit)
        result = execute(assignment, codes[task_id] if codes else code_of(compiled, task))
    blobs = {name: assignment.home.preview(entry) for name, entry in result["blobs"].items()}
    return {"blobs": blobs, **{key: result[key] for key in ("records", "rejected", "stop") if key in result}}


def end_epoch(compiled: CompiledJob, folder: RunFolder, host: Host, epoch: int, *, codes: Codes = None) -> bool:
    """Whether this was the last epoch. A verdict is stored like any result, so a resumed run reaches the same."""
    if stops := compiled.plan.stops:
        held = (stop for stop in stops if run_task(compiled, folder, stop.id, host, epoch=epoch, codes=codes)["stop"])
        condition = next(held, None)
        folder.set_stopped(epoch, condition is not None)
        if condition:
            log.info("stopping after epoch %d, because %s holds", epoch, condition.name)
            return True
    return epoch >= folder.started().max_epochs


def finish_run(folder: RunFolder) -> None:
    """Mark the run as finished, if all its tasks are."""
    plan, record = folder.plan(), folder.started()
    last = folder.last_epoch(plan, record)
    if all(folder.result(unit_of(task, last)) is not None for task in reversed(plan.tasks)):
        record.finished = time.time()
        folder.write_record(record)


def _with_zone(date: datetime) -> datetime:
    """A day stands for its start, and a time without a zone is in UTC."""
    date = datetime.fromisoformat(date if isinstance(date, str) else date.isoformat())
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def _check_names(
    compiled: CompiledJob, params: Mapping[str, Any], inputs: Mapping[str, Any], stored: Mapping[str, Any]
) -> None:
    plan = compiled.plan
    if unknown := sorted(params.keys() - compiled.params.keys()):
        known = ", ".join(compiled.params) or "none"
        raise RunArgumentError(
            f"job {plan.name!r} has no param {unknown[0]!r} (it has {known}); declare it in Job(params=...)"
        )
    for name in inputs:
        if not any(fnmatchcase(name, pattern) for pattern in plan.external):
            raise RunArgumentError(f"job {plan.name!r} takes no input {name!r}; list it in Job(external=[...])")
    if missing := [name for name in required_inputs(plan) if name not in inputs and name not in stored]:
        raise RunArgumentError(
            f"job {plan.name!r} needs the input {', '.join(map(repr, missing))}; "
            "give it in inputs={...}, or to `pipeplugin run` as --input NAME=VALUE"
        )
