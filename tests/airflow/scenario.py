"""Tests that share the scheduler of `conftest.py`."""

import psutil
import pytest

from airflow_pipeplugin.runtime.workspace import RunFolder, Unit
from airflow_pipeplugin.state.journal import Journal
from tests.airflow.control import Control
from tests.support.airflow import log_text


def scenario(function):
    """Turn a function of a `Scene` into a test."""

    @pytest.mark.scheduler
    @pytest.mark.timeout(1200)
    def test(request, outcomes):
        outcomes[request.node.nodeid].result()

    test.scenario = function
    return test


class Scene:
    """What one scenario works with: the shared Airflow, and a run id and a control folder of its own."""

    def __init__(self, airflow, folder, run_id):
        self.airflow, self.run_id = airflow, run_id
        self.control = Control(folder / run_id)

    def start(self, dag_id, *flags, **body):
        for flag in flags:
            self.control.set(flag)
        self.run = self.airflow.trigger(dag_id, self.run_id, **body)
        return self.run

    def wait_for(self, condition, what):
        return self.airflow.wait_for(condition, f"{what} in {self.run.dag_id} {self.run_id}")

    def wait_for_log(self, text, task_id):
        """A task's last lines may reach its log after its state has reached the database."""
        self.wait_for(lambda: text in log_text(self.run, task_id), f"{text!r} in the log of {task_id}")

    def held(self, flag):
        """The process of the task that has reached the flag."""
        return psutil.Process(self.wait_for(lambda: self.control.notes(flag), flag)[-1]["task"])

    def committed(self, task_id):
        """How many records a running task has committed."""
        folder = RunFolder(self.airflow.workspace, self.run.dag_id, "", self.run_id)
        done = (Journal.read(folder.unit(Unit(task_id))) or {}).get("done")
        return done["records"] if done else 0

    def states(self):
        return {task["task_id"]: task["state"] for task in self.run.tasks()}

    def mark_failed(self, task_id, epoch=None):
        task = self.run.task(task_id, epoch)
        place = {key: task[key] for key in ("region_id", "region_index") if task.get(key) is not None}
        self.airflow.api("PATCH", f"{self.run.path}/taskInstances/{task_id}", {"new_state": "failed", **place})

    def clear(self, task_id, epoch=None):
        """Clear a task and what follows it, as the button in the UI does."""
        body = {
            "dry_run": False,
            "only_failed": False,
            "include_downstream": True,
            "dag_run_id": self.run_id,
            "task_instance_ids": [self.run.task(task_id, epoch)["id"]],
        }
        self.airflow.api("POST", f"/dags/{self.run.dag_id}/clearTaskInstances", body)


def gone(processes):
    """A process that nobody has reaped yet counts as gone."""
    try:
        return all(not process.is_running() or process.status() == psutil.STATUS_ZOMBIE for process in processes)
    except psutil.NoSuchProcess:
        return gone(processes)
