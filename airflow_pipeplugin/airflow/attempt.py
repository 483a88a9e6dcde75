"""One attempt of an Airflow task, carried out by the runtime."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from airflow.sdk import Context, LoopDecision, conf
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from airflow_pipeplugin.airflow.forks import forks_cannot_call_airflow
from airflow_pipeplugin.airflow.host import AirflowHost, run_date
from airflow_pipeplugin.airflow.options import is_sink
from airflow_pipeplugin.airflow.placed import PlacedJob
from airflow_pipeplugin.airflow.sharded import ShardedTask
from airflow_pipeplugin.data.dataset import Dataset
from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.runtime import task as runtime
from airflow_pipeplugin.runtime.folders import is_local_copy
from airflow_pipeplugin.runtime.run import Run
from airflow_pipeplugin.runtime.workspace import RedoError, RunFolder

DONE_KEY = "pipeplugin_done"  # an XCom for the tasks that run whether or not earlier ones succeeded


def find_workspace(own: str | None = None) -> str:
    home = Path(os.environ.get("AIRFLOW_HOME", "~/airflow")).expanduser()
    configured = os.environ.get("PIPEPLUGIN_WORKSPACE") or conf.get("pipeplugin", "workspace", fallback=None)
    return own or configured or str(home / "pipeplugin")


class Attempt:
    def __init__(self, job: PlacedJob, context: Context, shard: int | None) -> None:
        self.job, self.compiled, self.context, self.shard = job, job.compiled, context, shard
        self.ti = context["ti"]
        self.host = AirflowHost(context)
        self.folder = RunFolder(find_workspace(self.compiled.workspace), self.ti.dag_id, job.group_id, self._run_id())

    def start_run(self, inputs: Mapping[str, Any]) -> None:
        params = {name: self.context["params"][name] for name in self.compiled.params}
        inputs = {name: _materialized(value) for name, value in inputs.items()}
        self.host.before_claim()
        date = run_date(self.context)
        try:
            runtime.start_run(self.compiled, self.folder, params=params, inputs=inputs, logical_date=date)
        except (TypeError, ValueError) as error:  # a missing or unfit input, which no retry would mend
            raise AirflowFailException(str(error)) from error
        if self.job.has_always_task:
            self.ti.xcom_push(DONE_KEY, True)
        if not self.compiled.plan.tasks:
            runtime.finish_run(self.folder)

    def run_task(self, task_id: str, phase: str | None) -> dict[str, Any]:
        task = self.compiled.tasks[task_id]
        if task.always and not self._is_done(self.job.analyze_id):
            raise AirflowSkipException("The job never started, so there is nothing to tidy up.")
        epoch = self._epoch() if task.group == "epoch" else None
        with _in_the_runtime():
            if phase:
                summary = ShardedTask(self.compiled, self.folder, self.host, task, epoch).run(phase, self.shard)
            else:
                summary = runtime.run_task(self.compiled, self.folder, task_id, self.host, epoch=epoch)
        if phase != self.compiled.last_phase(task):
            return summary
        self._announce_sink(task, summary)
        if task.group == "epoch" and self.job.has_patient_gate:
            self.ti.xcom_push(DONE_KEY, True)
        if task.group == self.compiled.plan.tasks[-1].group:
            runtime.finish_run(self.folder)
        return summary

    def end_epoch(self, last_tasks: Sequence[str]) -> LoopDecision:
        if self.job.has_patient_gate and not all(map(self._is_done, last_tasks)):
            raise AirflowFailException("This epoch did not finish, because an earlier task failed.")
        with _in_the_runtime():
            stop = runtime.end_epoch(self.compiled, self.folder, self.host, self._epoch())
        if stop and self.compiled.plan.tasks[-1].group == "epoch":
            runtime.finish_run(self.folder)
        is_last = self._epoch() == self.compiled.plan.max_epochs
        reason = "max_epochs is reached" if is_last else "a stop condition holds" if stop else None
        return LoopDecision(stop=stop, reason=reason)

    def read_blob(self, name: str) -> Any:
        value = Run(self.folder, allow_pickle=self.compiled.allow_pickle)[name]
        if is_local_copy(value):
            raise AirflowFailException(
                f"The blob {name!r} is a folder, which an XCom cannot hold. "
                "Read it with open_run, or have a download task copy its files to a place of your own."
            )
        return value.url if isinstance(value, Dataset) else value

    def _is_done(self, task_id: str) -> bool:
        return bool(self.ti.xcom_pull(task_id, key=DONE_KEY))

    def _epoch(self) -> int:
        return self.context["loop"].index if self.job.loops else 1

    def _run_id(self) -> str:
        """Within the user's own loop or mapped group, each instance of the job is a run of its own."""
        run_id = self.ti.run_id
        if not self.job.loops and "loop" in self.context:
            run_id += f"[{self.context['loop'].index}]"
        if self.shard is None and (index := self.ti.map_index) is not None and index >= 0:
            run_id += f"[{index}]"
        return run_id

    def _announce_sink(self, task: pb.Task, summary: Mapping[str, Any]) -> None:
        """The asset may be named by a template, so its event says which folder was written."""
        for outlet in self.context["outlets"]:
            if task.pipe.sink and is_sink(outlet, task):
                self.context["outlet_events"][outlet].extra["url"] = summary["blobs"][task.outputs[0]]


@contextmanager
def _in_the_runtime() -> Iterator[None]:
    try:
        with forks_cannot_call_airflow():
            yield
    except RedoError as error:  # an earlier task must be cleared, so a retry is of no use
        raise AirflowFailException(str(error)) from error


def _materialized(value: Any) -> Any:
    """The XComs of a mapped task arrive as a lazy sequence."""
    lazy = isinstance(value, Sequence) and type(value).__module__.startswith("airflow.")
    return list(value) if lazy else value
