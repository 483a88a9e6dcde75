"""A compiled job at its place in a DAG."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Self

from airflow_pipeplugin.plan.model import CompiledJob

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_pipeplugin.airflow.attempt import Attempt


@dataclass(frozen=True, eq=False, repr=False)
class PlacedJob:
    """What a job's operators share."""

    compiled: CompiledJob
    group_id: str  # empty if the job is the whole DAG
    analyze_id: str  # the task that starts a run

    @property
    def name(self) -> str:
        return self.compiled.plan.name

    @property
    def loops(self) -> bool:
        """A loop costs a task in each epoch, so a job that has only one epoch and nothing to decide gets none."""
        plan = self.compiled.plan
        return bool(self.compiled.group("epoch")) and (plan.max_epochs > 1 or bool(plan.stops))

    @property
    def has_always_task(self) -> bool:
        return any(task.always for task in self.compiled.plan.tasks)

    @property
    def has_patient_gate(self) -> bool:
        """An always-task can wait only for a loop's gate, so the gate must outlast any task beside one that fails."""
        tasks = self.compiled.group("epoch")
        in_a_row = all(earlier.id in later.upstream for earlier, later in pairwise(tasks))
        return self.has_always_task and (not in_a_row or any(task.shards > 1 for task in tasks))

    def attempt(self, context: Context, shard: int | None = None) -> Attempt:
        from airflow_pipeplugin.airflow.attempt import Attempt  # parsing a DAG file needs no runtime

        return Attempt(self, context, shard)

    def __repr__(self) -> str:
        """Airflow stores this with a mapped task, and makes a new DAG version whenever it changes."""
        return f"<job {self.name}>"

    def __deepcopy__(self, memo: object) -> Self:
        """Airflow copies operators freely, but users' objects may be large or refuse to be copied."""
        return self
