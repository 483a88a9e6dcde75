"""Where a DAG run's jobs are stored. Only the DAG's author and the server's settings have a say in that."""

from dataclasses import dataclass

from airflow.models.dagbag import DBDagBag
from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_pipeplugin.airflow.attempt import find_workspace
from airflow_pipeplugin.airflow.page.link import RunPageLink
from airflow_pipeplugin.runtime.workspace import RunFolder


@dataclass(frozen=True)
class Run:
    dag_id: str
    run_id: str
    over: bool
    workspaces: set[str]

    def folders(self) -> list[RunFolder]:
        found = (
            folder
            for workspace in self.workspaces
            for folder in RunFolder.find(workspace, dag_id=self.dag_id, run_id=self.run_id, instances=True)
        )
        return sorted(found, key=lambda folder: (folder.group_id, len(folder.run_id), folder.run_id))


def look_up(dag_id: str, run_id: str) -> Run | None:
    """From the serialized DAG, so no DAG file is imported. Not from XCom, which a request can edit."""
    with create_session(scoped=False) as session:
        run = session.scalar(select(DagRun).where(DagRun.dag_id == dag_id, DagRun.run_id == run_id))
        if run is None:
            return None
        dag = DBDagBag().get_dag_for_run(run, session)
        ours = (task for task in (dag.tasks if dag else ()) if RunPageLink.name in task.extra_links)
        arguments = (task.partial_kwargs if task.is_mapped else vars(task) for task in ours)
        # A job's shards are mapped tasks that do not say where its workspace is.
        workspaces = {find_workspace(each.get("workspace")) for each in arguments if "plan_task" not in each}
        return Run(dag_id, run_id, run.state in ("success", "failed"), workspaces)
