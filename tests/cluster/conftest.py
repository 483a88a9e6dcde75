"""One run on the cluster, in which a worker is killed part-way. The tests look at what it left."""

import json
import random
import runpy

import pytest

from airflow_pipeplugin import open_run
from airflow_pipeplugin.runtime.workspace import RunFolder, Unit
from airflow_pipeplugin.state.journal import Journal
from tests.cluster.cluster import CONN_ID, DAGS, connection, running_cluster
from tests.support.s3 import S3Server

RUN_ID = "with_a_kill"


@pytest.fixture(scope="package")
def root(tmp_path_factory):
    """The input: six files with a broken line each, whose texts repeat within and across shards."""
    root, rng = tmp_path_factory.mktemp("local"), random.Random(0)
    (root / "incoming").mkdir()
    for file in range(6):
        texts = (f"{rng.choice(['Review', 'spam REVIEW'])} {rng.randrange(2500)}" for _ in range(600))
        lines = [json.dumps({"id": f"{file}-{line}", "text": text}) for line, text in enumerate(texts)]
        lines.insert(100 * file, "{broken")
        (root / "incoming" / f"{file}.jsonl").write_text("\n".join(lines) + "\n")
    return root


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    s3 = S3Server()
    try:
        with running_cluster(tmp_path_factory.mktemp("cluster"), s3) as cluster, pytest.MonkeyPatch.context() as patch:
            # From here on this process stands for a user's own machine.
            patch.setenv("AIRFLOW_HOME", str(tmp_path_factory.mktemp("laptop")))
            patch.setenv(f"AIRFLOW_CONN_{CONN_ID.upper()}", json.dumps(connection(s3)))
            yield cluster
    finally:
        s3.stop()


@pytest.fixture(scope="package")
def folder(cluster):
    return RunFolder(f"{cluster.bucket_url}/workspace", "corpus", "", RUN_ID)


@pytest.fixture(scope="package")
def dag_run(cluster, root):
    cluster.store.put(str(root / "incoming"), f"{cluster.s3.bucket}/incoming", recursive=True)
    for worker in cluster.workers.values():
        (worker.home / "crawl").touch()
    return cluster.airflow.trigger("corpus", RUN_ID, conf={"root": cluster.bucket_url})


@pytest.fixture(scope="package")
def killed(cluster, dag_run, folder):
    """The shard whose worker was killed. There are as many shards as slots and all crawl, so that worker has one."""
    doomed = cluster.workers["doomed"]

    def shard_with_progress():
        assert dag_run.state() != "failed", cluster.errors()
        for log in doomed.task_logs("init.corpus.hash"):
            unit = Unit("init.corpus", phase="hash", shard=int(log.parent.name.removeprefix("map_index=")))
            state = Journal.read(folder.unit(unit))
            if state and state["done"] and state["done"]["records"]:
                return unit
        return None

    unit = cluster.airflow.wait_for(shard_with_progress, "a commit on the doomed worker", every=1)
    doomed.kill()
    (cluster.workers["survivor"].home / "crawl").unlink()
    return unit


@pytest.fixture(scope="package")
def result(cluster, dag_run, killed):
    assert dag_run.wait() == "success", cluster.errors()
    return open_run(f"{cluster.bucket_url}/workspace", "corpus", RUN_ID)


@pytest.fixture(scope="package")
def local_result(cluster, root):
    """Of the same job with one shard, on a disk."""
    job = runpy.run_path(str(DAGS / "corpus.py"))["build"](shards=1)
    return job.run(root / "workspace", params={"root": str(root)})
