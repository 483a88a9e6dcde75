"""The phases of a task with shards, each of which is an Airflow task."""

from dataclasses import dataclass, replace
from typing import Any

from airflow_pipeplugin.airflow.host import AirflowHost
from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.model import CompiledJob
from airflow_pipeplugin.runtime.task import run_task
from airflow_pipeplugin.runtime.workspace import RedoError, RunFolder, Unit, WorkspaceError, unit_of


@dataclass(frozen=True)
class ShardedTask:
    """When the input has changed or the staged parts are gone, all phases must run afresh.

    A task cannot clear others. So the phase that finds out voids the first phase's result, those after it stand
    aside, and the last does the work of them all.
    """

    compiled: CompiledJob
    folder: RunFolder
    host: AirflowHost
    task: pb.Task
    epoch: int | None

    def run(self, phase: str, shard: int | None) -> dict[str, Any]:
        if self.host.alone:
            return self._run_all_phases()
        try:
            return self._run(phase, shard)
        except RedoError as error:
            if error.unit != self._first:
                raise
            self.folder.clear(self._first)
            reason = error.reason
        except WorkspaceError:
            if phase == self._first.phase or not self._is_first_void():
                raise
            reason = "an earlier phase had to, as its log tells"
        self.host.log.warning(
            f"{self._first.whole}: starting over, because {reason}. Its last phase will run all the shards in turn. "
            f"To spread them instead, clear {self._first} and the tasks after it."
        )
        if phase != self.compiled.last_phase(self.task):
            return {"blobs": {}}
        self.host.go_alone()
        return self._run_all_phases()

    def _run_all_phases(self) -> dict[str, Any]:
        try:
            for phase, shard in self.compiled.phases_and_shards(self.task):
                summary = self._run(phase, shard)
        except RedoError as error:
            if error.unit != self._first:
                raise
            self.folder.clear(self._first)
            raise RuntimeError(f"A retry must start {self._first.whole} over, because {error.reason}") from error
        return summary

    def _run(self, phase: str | None, shard: int | None) -> dict[str, Any]:
        return run_task(self.compiled, self.folder, self.task.id, self.host, epoch=self.epoch, phase=phase, shard=shard)

    @property
    def _first(self) -> Unit:
        return replace(unit_of(self.task, self.epoch), phase="freeze")

    def _is_first_void(self) -> bool:
        """As opposed to out of sight, in a workspace that is not shared."""
        return self.folder.unit(self._first).exists("head") and self.folder.result(self._first) is None
