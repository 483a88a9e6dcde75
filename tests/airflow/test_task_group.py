"""A job inside the user's own DAG."""

import re
import subprocess
import sys

import pytest
from airflow.sdk import DAG, Param, TaskGroup, task

from airflow_pipeplugin import Job, JobTaskGroup


def scaling(name="scale", factor=2):
    job = Job(name, max_epochs=2, params={"factor": factor}, external=["numbers"])
    job.epoch.task(lambda numbers, factor: [n * factor for n in numbers], name="scaled")
    return job


@task
def step(value=None):
    return value


def test_inputs_and_outputs_make_edges():
    with DAG("mine") as dag, TaskGroup("outer"):
        group = JobTaskGroup(scaling(), inputs={"numbers": step.override(task_id="before")()})
        step.override(task_id="after")(group.output("scaled"))
    assert {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks} == {
        "outer.before": [],
        "outer.scale.analyze": ["outer.before"],
        "outer.scale.epoch.scaled": ["outer.scale.analyze"],
        "outer.scale.epoch.end_of_epoch": ["outer.scale.epoch.scaled"],
        "outer.scale.output.scaled": ["outer.scale.epoch.end_of_epoch"],
        "outer.after": ["outer.scale.output.scaled"],
    }


def test_an_output_costs_one_task_however_often_it_is_asked_for_and_can_be_mapped_over():
    dag = DAG("mine")
    group = JobTaskGroup(scaling(), inputs={"numbers": [1]}, dag=dag)
    assert group.output("scaled") is group.output("scaled")
    with dag:
        step.expand(value=group.output("scaled"))
    dag.validate()


def test_an_unknown_output_is_refused_with_the_nearest_name():
    with DAG("mine"), pytest.raises(ValueError, match=r"no blob 'scald'.*scaled"):
        JobTaskGroup(scaling()).output("scald")


def test_a_job_can_stand_twice_under_two_group_ids():
    job = scaling()
    with DAG("mine") as dag:
        JobTaskGroup(job, group_id="first") >> JobTaskGroup(job, group_id="second")
    assert dag.get_task("second.analyze").upstream_task_ids == {"first.epoch.end_of_epoch"}
    assert dag.params.dump() == {"factor": 2}


def test_a_param_that_the_dag_declares_is_the_jobs_too():
    with DAG("mine", params={"factor": Param(9, type="integer")}) as dag:
        JobTaskGroup(scaling())
    assert dag.get_task("scale.analyze").params["factor"] == 9


def test_two_jobs_keep_their_own_defaults_for_a_param_of_one_name():
    with DAG("mine") as dag:
        for name, factor in (("a", 2), ("b", 3), ("c", 2)):
            JobTaskGroup(scaling(name, factor))
    assert [dag.get_task(f"{name}.analyze").params["factor"] for name in "abc"] == [2, 3, 2]
    assert "factor" not in dag.params


def test_the_check_command_sees_past_an_ill_formed_group_and_operator(tmp_path):
    (tmp_path / "mine.py").write_text("""
from airflow.sdk import DAG
from airflow_pipeplugin import DataWorkerOperator, Job, JobTaskGroup, read_csv
job = Job("sinkless")
job.init.add("rows", read_csv("in.csv"))
with DAG("mine"):
    JobTaskGroup(job).output("rows")
    DataWorkerOperator(task_id="copy", pipe=read_csv("in.csv"))
""")
    command = [sys.executable, "-m", "airflow_pipeplugin", "check", "--format", "github", "mine.py"]
    findings = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"^::error .*line=(\d+).*(no sink)|^::error", findings, re.M) == [
        ("5", "no sink"),
        ("8", "no sink"),
    ]
