"""The DAG that a job becomes."""

import subprocess
import sys
import threading
from datetime import timedelta

import pytest
from airflow.models.asset import AssetModel
from airflow.sdk import DAG, Asset, Param
from airflow.serialization.serialized_objects import DagSerialization

from airflow_pipeplugin import (
    AnalyzeJobOperator,
    DataWorkerOperator,
    InvalidJobError,
    Job,
    JobTaskOperator,
    Node,
    from_items,
    read_jsonl,
    to_string,
)

PIPE = from_items([{"n": 1}]).write_parquet()


def nothing() -> None:
    pass


def job_with(*task_ids, **options):
    job = Job("work", **options)
    for task_id in task_ids:
        group, name = task_id.split(".")
        getattr(job, group).task(nothing, name=name, always=name == "always")
    return job


def edges(dag):
    return {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks}


def loop_limit(dag):
    return getattr(dag.task_group["epoch"], "max_iterations", None)


def test_groups_follow_each_other_and_the_epochs_are_a_native_loop():
    dag = job_with("init.a", "epoch.b", "download.c", "exit.d", max_epochs=3).to_dag(schedule="@daily")
    assert (dag.dag_id, dag.schedule, loop_limit(dag)) == ("work", "@daily", 3)
    assert edges(dag) == {
        "analyze": [],
        "init.a": ["analyze"],
        "epoch.b": ["init.a"],
        "epoch.end_of_epoch": ["epoch.b"],
        "download.c": ["epoch.end_of_epoch"],
        "exit.d": ["download.c"],
    }


def test_each_kind_of_task_has_its_operator():
    job = job_with("init.function")
    job.init.add("pipe", PIPE)
    kinds = {task.task_id: type(task) for task in job.to_dag().tasks}
    assert kinds == {"analyze": AnalyzeJobOperator, "init.function": JobTaskOperator, "init.pipe": DataWorkerOperator}


def test_a_single_epoch_needs_no_loop():
    assert edges(job_with("epoch.b", "exit.d").to_dag()) == {
        "analyze": [],
        "epoch.b": ["analyze"],
        "exit.d": ["epoch.b"],
    }


def test_empty_groups_leave_no_trace():
    assert edges(job_with(max_epochs=5).to_dag()) == {"analyze": []}
    assert edges(job_with("download.c", max_epochs=5).to_dag()) == {"analyze": [], "download.c": ["analyze"]}


def test_edges_within_a_group_follow_reads_and_all_else_may_run_at_once():
    job = job_with("init.aside")
    job.init.task(lambda: 1, name="one")
    job.init.task(lambda one: 2, name="two")
    assert edges(job.to_dag()) == {
        "analyze": [],
        "init.aside": ["analyze"],
        "init.one": ["analyze"],
        "init.two": ["init.one"],
    }


def test_an_epoch_with_several_last_tasks_is_joined():
    dag = job_with("epoch.a", "epoch.b", max_epochs=2).to_dag()
    assert edges(dag)["epoch.__join"] == ["epoch.a", "epoch.b"]
    assert edges(dag)["epoch.end_of_epoch"] == ["epoch.__join"]


def test_an_always_task_waits_for_every_earlier_task_and_is_never_the_last():
    dag = job_with("init.a", "download.c", "exit.always", "exit.d").to_dag()
    assert edges(dag)["exit.always"] == ["analyze", "download.c", "init.a"]
    assert dag.get_task("exit.always").trigger_rule == "all_done"
    assert [(task.task_id, task.trigger_rule) for task in dag.leaves] == [("finish", "all_success")]
    assert edges(dag)["finish"] == ["download.c", "exit.always", "exit.d"]


def test_a_job_with_errors_does_not_become_a_dag():
    job = Job("work")
    job.init.task(lambda missing: 1, name="reader")
    with pytest.raises(InvalidJobError, match=r"test_dag\.py:\d+.*undefined-blob"):
        job.to_dag()


def test_params_are_airflow_params_and_can_be_given_a_schema():
    job = Job("work", params={"rate": 0.1, "name": "a"})
    dag = job.to_dag(params={"rate": Param(0.2, type="number", maximum=1)})
    assert dag.params.dump() == {"rate": 0.2, "name": "a"}
    assert dag.get_task("analyze").params.get_param("rate").schema["maximum"] == 1


def sharded_job(**options):
    job = Job("work", max_epochs=2, nodes={"big": Node(queue="many_cores")})
    job.epoch.add("rows", read_jsonl("in.jsonl").dedup("text").write_parquet("out"), shards=3, **options)
    return job


def test_every_task_retries_three_times_after_seconds_and_then_longer():
    for task in sharded_job().to_dag().tasks:
        assert task.retries == 3
        assert timedelta(seconds=1) <= task.retry_delay <= timedelta(seconds=10)
        assert task.retry_exponential_backoff > 1


def test_a_tasks_options_beat_the_dags_defaults_which_beat_ours():
    job = job_with("init.plain")
    job.init.task(nothing, name="own", retries=7, execution_timeout=90, pool="small")
    dag = job.to_dag(default_args={"retries": 1, "retry_delay": 600})
    plain, own = dag.get_task("init.plain"), dag.get_task("init.own")
    assert (plain.retries, plain.retry_delay, plain.retry_exponential_backoff) == (1, timedelta(minutes=10), 0)
    assert (own.retries, own.execution_timeout, own.pool) == (7, timedelta(seconds=90), "small")


def test_a_tasks_own_retry_delay_stays_constant():
    assert sharded_job(retry_delay=600).to_dag().get_task("epoch.rows").retry_exponential_backoff == 0


def test_a_node_picks_the_queue_of_every_phase():
    dag = sharded_job(node="big").to_dag()
    queues = {task.task_id for task in dag.tasks if task.queue == "many_cores"}
    assert queues == set(dag.task_ids) - {"analyze", "epoch.end_of_epoch"}


def test_shards_are_mapped_and_only_the_last_step_publishes():
    dag = sharded_job().to_dag()
    assert [task.task_id for task in dag.tasks if task.is_mapped] == ["epoch.rows.hash", "epoch.rows.write"]
    assert {task.task_id: task.outlets for task in dag.tasks if task.outlets} == {"epoch.rows": [Asset("out")]}


def test_an_asset_that_the_user_named_stands_for_the_sink():
    job = Job("work")
    mine = Asset("corpus", "s3://bucket/corpus")
    job.init.add("rows", from_items([]).write_parquet("s3://bucket/corpus/"), outlets=[mine])
    job.init.add("private", PIPE)
    dag = job.to_dag()
    assert (dag.get_task("init.rows").outlets, dag.get_task("init.private").outlets) == ([mine], [])


@pytest.mark.parametrize(
    ("path", "uri"), [("/données/x", "/donn%C3%A9es/x"), ("s3://{{ params['b'] }}/x", "s3://{{ params%5B'b'%5D }}/x")]
)
def test_any_sink_makes_an_asset_that_airflow_can_store(path, uri):
    (asset,) = DataWorkerOperator(task_id="copy", pipe=from_items([]).write_parquet(path)).outlets
    assert AssetModel(asset.name, asset.uri).uri == uri


def test_an_operator_alone_says_what_to_use_for_shards_and_xcoms():
    with pytest.raises(TypeError, match="JobTaskGroup"):
        DataWorkerOperator(task_id="copy", pipe=PIPE, shards=2)
    with pytest.raises(TypeError, match="xcom_pull"):
        read_jsonl(DataWorkerOperator(task_id="copy", pipe=PIPE).output)


def test_a_tasks_documentation_is_its_printed_plan_and_stays_text():
    job = Job("work")
    task = job.init.add("rows", read_jsonl("```<img src=x>````.jsonl").write_parquet())
    assert job.to_dag().get_task("init.rows").doc_md == f"`````python\n{to_string(task)}\n`````"


def test_runs_that_remember_do_not_overlap():
    job = Job("work")
    job.init.add("rows", read_jsonl("in/*.jsonl", only_new=True).write_parquet("out"))
    assert job.to_dag().max_active_runs == 1
    assert job_with("init.a").to_dag().max_active_runs > 1
    with pytest.raises(ValueError, match=r"init\.rows remembers"):
        job.to_dag(max_active_runs=4)


def test_parsing_again_makes_no_new_dag_version():
    first, second = (DagSerialization.to_dict(sharded_job().to_dag()) for _ in range(2))
    assert first == second


def test_a_dag_can_be_copied_whatever_its_job_holds():
    job = Job("work")
    job.init.add("rows", from_items([]).map(dict, args={"lock": threading.Lock()}).write_parquet())
    assert job.to_dag().partial_subset("init.rows").has_task("init.rows")


def test_an_operator_alone_is_checked_and_has_our_defaults():
    with DAG("mine", default_args={"retries": 5}):
        task = DataWorkerOperator(task_id="copy", pipe=read_jsonl("in", only_new=True).write_jsonl("out"), workers=2)
        assert (task.retries, task.outlets, task.max_active_tis_per_dag) == (5, [Asset("out")], 1)
        assert "read_jsonl" in task.doc_md
        with pytest.raises(InvalidJobError, match="no sink"):
            DataWorkerOperator(task_id="bad", pipe=read_jsonl("in"))
    assert DataWorkerOperator(task_id="copy", pipe=PIPE).retries == 3


def test_building_a_dag_loads_no_runtime_and_touches_no_storage(tmp_path):
    script = """
import sys
from airflow_pipeplugin import Job, read_csv
job = Job("work", max_epochs=2, workspace="workspace")
job.epoch.add("rows", read_csv("in.csv").dedup("text").write_parquet("out"), shards=2)
job.to_dag()
assert not {"pyarrow", "numpy", "torch", "pandas", "airflow_pipeplugin.runtime.task"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert list(tmp_path.iterdir()) == []
