"""The operators that a job's DAG is made of."""

from __future__ import annotations  # or `inspect.signature` fails on the names that only type checkers import

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context

from airflow_pipeplugin.airflow import options
from airflow_pipeplugin.airflow.page.link import RunPageLink
from airflow_pipeplugin.airflow.placed import PlacedJob
from airflow_pipeplugin.job import Job
from airflow_pipeplugin.plan.secrets import redact

if TYPE_CHECKING:
    from airflow_pipeplugin.data.pipe import Pipe

DATASET = "dataset"  # the blob of a DataWorkerOperator that stands alone


class _JobOperator(BaseOperator):
    template_fields: Sequence[str] = ("workspace",)  # so that the page finds it in the stored DAG
    operator_extra_links = (RunPageLink(),)

    def __init__(
        self,
        *,
        job: PlacedJob,
        retries: int | None = options.RETRIES,
        retry_delay: timedelta | float = options.RETRY_DELAY,
        retry_exponential_backoff: float | None = None,
        **kwargs: Any,
    ) -> None:
        if retry_exponential_backoff is None:
            retry_exponential_backoff = options.RETRY_BACKOFF if retry_delay == options.RETRY_DELAY else 0
        super().__init__(
            retries=retries, retry_delay=retry_delay, retry_exponential_backoff=retry_exponential_backoff, **kwargs
        )
        self.job = job
        self.workspace = job.compiled.workspace and redact(job.compiled.workspace)


class AnalyzeJobOperator(_JobOperator):
    """Goes first. It proves that the workspace can be written, and stores the plan, params and inputs there."""

    template_fields = ("workspace", "xcom_inputs")
    shallow_copy_attrs = ("inputs",)
    ui_color = "#e8e3f7"

    def __init__(self, *, inputs: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Plain values stay out of the template fields, where text would be rendered and all would be shown.
        self.inputs = dict(inputs or {})
        self.xcom_inputs = {name: value for name, value in self.inputs.items() if _comes_later(value)}

    def execute(self, context: Context) -> None:
        self.job.attempt(context).start_run({**self.inputs, **self.xcom_inputs})


class JobTaskOperator(_JobOperator):
    """Runs one task of a job, or one phase or shard of it. It returns a summary; blobs stay in the workspace."""

    ui_color = "#dcebfa"

    def __init__(self, *, plan_task: str, phase: str | None = None, shard: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.plan_task, self.phase, self.shard = plan_task, phase, shard

    def execute(self, context: Context) -> Any:
        return self.job.attempt(context, self.shard).run_task(self.plan_task, self.phase)


class DataWorkerOperator(JobTaskOperator):
    """Runs a pipe into its sink on a pool of workers, and resumes where it was when it is retried.

    Given a `pipe`, it stands alone in any DAG and returns the dataset's URL. `seed`, `workspace`, `allow_pickle` and
    `commit_every` are those of a `Job`.
    """

    ui_color = "#d9f2e3"

    def __init__(
        self,
        *,
        pipe: Pipe | None = None,
        workers: int = 1,
        version: str | None = None,
        seed: int = 0,
        workspace: str | None = None,
        allow_pickle: bool = False,
        commit_every: float | timedelta = 5,
        **kwargs: Any,
    ) -> None:
        self.alone = "job" not in kwargs
        if not self.alone:
            super().__init__(**kwargs)
            return
        if pipe is None:
            raise TypeError("DataWorkerOperator needs pipe=, a pipe that ends in a sink")
        if "shards" in kwargs:
            raise TypeError(
                "Shards are several Airflow tasks: add the pipe to a Job with shards=, and use JobTaskGroup"
            )
        name = kwargs["task_id"].rpartition(".")[2]
        job = Job(name, seed=seed, workspace=workspace, allow_pickle=allow_pickle, commit_every=commit_every)
        job.init.add(DATASET, pipe, workers=workers, version=version)
        compiled = job.check()
        if not compiled.plan.tasks:  # under `pipeplugin check`, an ill-formed job gives an empty stand-in
            compiled = job.compile()
        (task,) = compiled.plan.tasks
        kwargs = {**options.task_options(compiled, task), **kwargs}
        kwargs["outlets"] = options.with_sink_outlet(task, kwargs.get("outlets"))
        super().__init__(job=PlacedJob(compiled, "", ""), plan_task=task.id, **kwargs)
        self.job = PlacedJob(compiled, group_id=self.task_id, analyze_id=self.task_id)

    def execute(self, context: Context) -> Any:
        attempt = self.job.attempt(context, self.shard)
        if not self.alone:
            return attempt.run_task(self.plan_task, self.phase)
        attempt.start_run({})
        attempt.run_task(self.plan_task, None)
        return attempt.read_blob(DATASET)


class BlobOperator(_JobOperator):
    """Hands a blob to the rest of the DAG as an XCom."""

    def __init__(self, *, blob: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.blob = blob

    def execute(self, context: Context) -> Any:
        return self.job.attempt(context).read_blob(self.blob)


def _comes_later(value: Any) -> bool:
    """Whether it holds something that Airflow resolves at run time, such as an XComArg or a mapped group's argument."""
    if isinstance(value, (dict, list, tuple)):
        return any(map(_comes_later, value.values() if isinstance(value, dict) else value))
    return hasattr(value, "iter_references")
