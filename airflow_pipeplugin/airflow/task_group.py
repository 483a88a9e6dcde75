"""A job as one part of the user's DAG."""

from __future__ import annotations  # or `inspect.signature` fails on the names that only type checkers import

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from airflow.sdk import TaskGroup, XComArg

from airflow_pipeplugin.airflow.graph import add_job
from airflow_pipeplugin.airflow.operators import BlobOperator
from airflow_pipeplugin.airflow.options import as_markdown
from airflow_pipeplugin.plan.printer import print_plan

if TYPE_CHECKING:
    from airflow_pipeplugin.job import Job


class JobTaskGroup(TaskGroup):
    """The tasks of a job. `inputs` maps external blobs to values or XComArgs; other options go to the task group."""

    def __init__(self, job: Job, inputs: Mapping[str, Any] | None = None, **options: Any) -> None:
        compiled = job.check()
        plan = compiled.plan
        super().__init__(**{"group_id": plan.name, "doc_md": as_markdown(print_plan(plan)), **options})
        self._defaults = self._offer_params(compiled.params)
        self._job = add_job(compiled, self, inputs or {}, params=self._defaults)
        self._last_tasks = self.leaves
        # Not from `plan`, which under `pipeplugin check` is an empty stand-in if the job is ill-formed.
        self._blobs = sorted({*(blob.name for blob in job.compile().plan.results), *job.params, *(inputs or {})})
        self._outputs: dict[str, XComArg] = {}

    def output(self, blob: str) -> XComArg:
        """A blob's last version, once the job has succeeded. A dataset is given as its URL."""
        if blob not in self._blobs:
            nearest = get_close_matches(blob, self._blobs, n=3) or self._blobs
            raise ValueError(f"The job {self._job.name!r} has no blob {blob!r}. It has: {', '.join(nearest)}.")
        if blob not in self._outputs:
            task_id = "output." + re.sub(r"[^\w-]", ".", blob)
            reader = BlobOperator(task_id=task_id, job=self._job, blob=blob, dag=self.dag, task_group=self)
            reader.set_upstream(self._last_tasks)
            self._outputs[blob] = reader.output
        return self._outputs[blob]

    def _offer_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Put the job's params on the DAG's trigger form, and return those that the DAG did not declare itself."""
        groups = self.dag.task_group.get_task_group_dict().values()
        others = [group._defaults for group in groups if isinstance(group, JobTaskGroup) and group is not self]
        defaults = {}
        for name, value in params.items():
            rivals = [other[name] for other in others if name in other]
            if name in self.dag.params and not rivals:
                continue
            defaults[name] = value
            if all(rival == value for rival in rivals):
                self.dag.params[name] = value
            else:
                self.dag.params.pop(name, None)  # The form would send one job's default to both.
        return defaults
