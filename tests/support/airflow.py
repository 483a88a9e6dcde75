"""A real Airflow for tests."""

from contextlib import contextmanager

from airflow_pipeplugin import open_run
from demo.services import Airflow


@contextmanager
def running_airflow(tmp_path_factory, dags, **options):
    """For a fixture of a wide scope: starting takes a quarter of a minute. `options` go to `Airflow`."""
    with Airflow(tmp_path_factory.mktemp("airflow"), dags, **options) as airflow:
        yield airflow


def succeeded(run):
    """Wait for a run; if it failed, the error shows its tasks' states and exceptions."""
    if run.wait() != "success":
        states = {task["task_id"]: task["state"] for task in run.tasks()}
        raise AssertionError(f"{run.dag_id} failed: {states}\n{log_text(run)[-6000:]}")
    return run


def blobs(run, job_name=None):
    """The `Run` that a DAG run stored."""
    return open_run(run.airflow.workspace, job_name or run.dag_id, run.run_id, dag_id=run.dag_id)


def log_text(run, task_id="*"):
    """A task's log messages with their exceptions."""
    lines = []
    for line in run.log(task_id):
        lines.append(str(line["event"]))
        for error in line.get("error_detail") or ():
            lines += [f"  {frame['filename']}:{frame['lineno']}" for frame in error["frames"][-4:]]
            lines += [f"{error['exc_type']}: {error['exc_value']}", *error.get("exc_notes", ())]
    return "\n".join(lines)
