"""Runs a job in this process, one task after another, on the same runtime that Airflow's operators use."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from airflow_pipeplugin.collector import Sweeper
from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.model import CompiledJob
from airflow_pipeplugin.runtime import templates
from airflow_pipeplugin.runtime.fingerprint.task import code_held
from airflow_pipeplugin.runtime.run import Run
from airflow_pipeplugin.runtime.task import Codes, end_epoch, finish_run, run_task, start_run
from airflow_pipeplugin.runtime.termination import Termination
from airflow_pipeplugin.runtime.workspace import (
    Attempt,
    RedoError,
    Result,
    RunFolder,
    RunRecord,
    Unit,
    Workspace,
    local_workspace,
)

log = logging.getLogger(__name__)

Watcher = Callable[[Attempt], None]


def new_run_id() -> str:
    return f"local-{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(4).hex()}"


def run_job(
    compiled: CompiledJob,
    *,
    workspace: Workspace | None = None,
    run_id: str | None = None,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    max_epochs: int | None = None,
    logical_date: datetime | None = None,
    watcher: Watcher | None = None,
) -> Run:
    """Raises the first task's error that occurs, once the always-tasks have run."""
    if not isinstance(run_id, str | None):
        raise TypeError(f"run_id is a string, not {run_id!r}")
    place = (
        local_workspace(workspace or compiled.workspace),
        compiled.plan.name,
        "",
        new_run_id() if run_id is None else run_id,
    )
    folder = _RememberingFolder(*place)
    record = start_run(compiled, folder, params=params, inputs=inputs, logical_date=logical_date, max_epochs=max_epochs)
    with code_held(compiled) as codes:
        _Runner(compiled, folder, _LocalHost(record, watcher), codes).run()
    finish_run(folder)
    return Run(RunFolder(*place), allow_pickle=compiled.allow_pickle)


@dataclass(frozen=True)
class _LocalHost:
    record: RunRecord
    watcher: Watcher | None
    round: str = ""
    attempt: None = None
    log: logging.Logger = logging.getLogger("airflow_pipeplugin.task")  # noqa: RUF009

    def before_claim(self) -> None:
        """Nothing outside the workspace knows which attempt is the newest."""

    def render(self, template: str) -> str:
        values = templates.date_values(datetime.fromisoformat(self.record.logical_date))
        values |= {"run_id": self.record.run_id, "params": self.record.params, "macros": templates.MACROS}
        return templates.render(template, values)

    def redact(self, text: str) -> str:
        return text

    def remember(self, progress: dict[str, Any]) -> None:
        """There is only one machine."""

    def known(self) -> None:
        return None

    def report(self, note: Attempt) -> None:
        if self.watcher:
            self.watcher(note)


class _RememberingFolder(RunFolder):
    """Here a result is read only after its task has run, so each epoch need not read all earlier ones again."""

    def __init__(self, workspace: Workspace, dag_id: str, group_id: str, run_id: str) -> None:
        super().__init__(workspace, dag_id, group_id, run_id)
        self.results: dict[Unit, Result | None] = {}

    def result(self, unit: Unit) -> Result | None:
        if self.results.get(unit) is None:
            self.results[unit] = super().result(unit)
        return self.results[unit]


@dataclass
class _Runner:
    compiled: CompiledJob
    folder: _RememberingFolder
    host: _LocalHost
    codes: Codes
    sweeper: Sweeper = field(default_factory=Sweeper)

    def run(self) -> None:
        pending = [task for task in self.compiled.group("exit") if task.always]
        try:
            with Termination():
                self._run_and_redo(pending)
        except BaseException as error:
            for task in pending:
                try:
                    self._run_task(task)
                except Exception as later:
                    error.add_note(f"{task.id} failed as well: {later!r}")
            raise

    def _run_and_redo(self, pending: list[pb.Task]) -> None:
        """Outside Airflow nobody can clear a task, so one whose result is of no use is cleared here."""
        cleared: set[Unit] = set()
        while True:
            try:
                return self._run_groups(pending)
            except RedoError as error:
                if error.unit in cleared:
                    raise
                log.warning("%s: starting over, because %s", error.unit, error.reason)
                cleared.add(error.unit)
                self.folder.clear(error.unit)
                self.folder.results.clear()

    def _run_groups(self, pending: list[pb.Task]) -> None:
        compiled = self.compiled
        for task in compiled.group("init"):
            self._run_task(task)
        epoch, last = 0, not compiled.group("epoch")
        while not last:
            epoch += 1
            for task in compiled.group("epoch"):
                self._run_task(task, epoch)
            last = end_epoch(compiled, self.folder, self.host, epoch, codes=self.codes)
        for task in (*compiled.group("download"), *compiled.group("exit")):
            if task in pending:
                pending.remove(task)
            self._run_task(task)

    def _run_task(self, task: pb.Task, epoch: int | None = None) -> None:
        self.sweeper.sweep()  # in Airflow, a task's values end with its process
        host = replace(self.host, round=self._attempts_before(task)) if task.always else self.host
        for phase, shard in self.compiled.phases_and_shards(task):
            run_task(self.compiled, self.folder, task.id, host, epoch=epoch, phase=phase, shard=shard, codes=self.codes)

    def _attempts_before(self, task: pb.Task) -> str:
        """An always-task that tidied up after a failure must do so again once other tasks have run since."""
        order = [other.id for other in self.compiled.plan.tasks]
        later = set(order[order.index(task.id) :])
        return str(sum(note.unit.task not in later for note in self.folder.attempts()))
