"""A job as a DAG of its own."""

from typing import TYPE_CHECKING, Any

from airflow.sdk import DAG

from airflow_pipeplugin.airflow.graph import add_job
from airflow_pipeplugin.airflow.options import as_markdown
from airflow_pipeplugin.plan.printer import print_plan

if TYPE_CHECKING:
    from airflow_pipeplugin.job import Job


def build_dag(job: Job, *, inputs: dict[str, Any] | None = None, **options: Any) -> DAG:
    """`options` go to the DAG. Among its `params`, a `Param` can add a schema to one of the job's."""
    compiled = job.check()
    plan = compiled.plan
    remembering = [task.id for task in plan.tasks if task.pipe.remembers]
    if remembering and options.setdefault("max_active_runs", 1) != 1:
        raise ValueError(
            f"Runs of {plan.name!r} must not overlap, because {remembering[0]} remembers what earlier runs took. "
            "Leave out max_active_runs."
        )
    options["params"] = {**compiled.params, **(options.get("params") or {})}
    dag = DAG(**{"dag_id": plan.name, "doc_md": as_markdown(print_plan(plan)), **options})
    add_job(compiled, dag.task_group, inputs or {})
    return dag
