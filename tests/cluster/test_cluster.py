"""A sharded job on Celery workers that share nothing but an object store."""

from pathlib import Path

import psutil
import pytest

from tests.support.s3 import SECRET

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900), pytest.mark.usefixtures("result")]


def test_the_corpus_equals_that_of_a_local_run_with_one_shard(result, local_result):
    records = list(result["corpus"])
    assert records == list(local_result["corpus"])
    assert 1500 < len(records) == len({record["text"] for record in records}) < 2500


def test_each_broken_line_is_rejected_once(result):
    places = [(Path(rejected.file).name, rejected.line) for rejected in result["corpus"].rejected]
    assert places == [(f"{file}.jsonl", 100 * file + 1) for file in range(6)]


def test_each_epoch_equals_that_of_the_local_run(result, local_result):
    assert result.epochs == local_result.epochs == 2
    first, second = samples = [list(sample) for sample in result.history("sample")]
    assert samples == [list(sample) for sample in local_result.history("sample")]
    assert first != second
    assert list(result.history("model")) == list(local_result.history("model"))


def test_the_sink_holds_the_published_files_and_no_others(cluster, result):
    stored = cluster.store.glob(f"{cluster.s3.bucket}/corpus/*.parquet")
    assert [Path(name).name for name in stored] == [Path(name).name for name in result["corpus"].files] != []


def test_the_killed_shard_resumes_on_the_other_worker(cluster, folder, killed):
    first, *_, last = folder.attempts(killed)
    assert (first.outcome, last.outcome) == ("running", "success")
    assert 0 < last.resumed["records"] < last.progress["records"]
    log = cluster.workers["survivor"].task_logs("init.corpus.hash")
    assert (f"map_index={killed.shard}", f"attempt={last.attempt}.log") in [path.parts[-2:] for path in log]


def test_the_killed_shard_retries_alone(dag_run, killed):
    retried = [(task["task_id"], task["map_index"]) for task in dag_run.tasks() if task["try_number"] > 1]
    assert retried == [("init.corpus.hash", killed.shard)]


@pytest.mark.parametrize(
    ("task_id", "worker"),
    [
        ("init.banned", "doomed"),
        ("init.model", "doomed"),
        ("epoch.sample.freeze", "survivor"),
        ("epoch.sample.write", "survivor"),
        ("epoch.sample", "survivor"),
        ("epoch.train", "survivor"),
    ],
)
def test_a_node_sends_its_tasks_to_the_worker_of_its_queue(cluster, dag_run, task_id, worker):
    assert {task["queue"] for task in dag_run.tasks(task_id)} == {worker}
    assert [name for name, each in cluster.workers.items() if each.task_logs(task_id)] == [worker]


def test_the_secret_is_in_no_file_of_any_machine(cluster):
    files = [path for path in cluster.folder.rglob("*") if path.is_file()]
    assert {*cluster.workers["doomed"].task_logs(), cluster.airflow.home / "scheduler.log"} < set(files)
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


def test_the_secret_is_in_no_object_of_the_store(cluster):
    objects = cluster.store.cat(cluster.store.find(cluster.s3.bucket))
    assert {"plan.pb", "plan.txt", "run.json"} < {Path(name).name for name in objects}
    assert [name for name, data in objects.items() if SECRET.encode() in name.encode() + data] == []


def test_every_server_listens_on_loopback_only():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = psutil.net_connections("tcp")
    ours = {process.pid for process in processes}
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN and each.pid in ours} == {
        "127.0.0.1"
    }
