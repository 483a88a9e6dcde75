"""Airflow on the CeleryExecutor, with PostgreSQL, Redis, an S3 server and two workers that share no folder."""

import json
import os
import shutil
import sys
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import s3fs

from demo.services import Airflow
from tests.cluster.servers import postgres, redis, service
from tests.support.s3 import KEY, SECRET, S3Server

DAGS = Path(__file__).with_name("dags")
CONN_ID = "lake"
SLOTS = {"doomed": 1, "survivor": 2}  # one slot, because the broker sits for a day on what a dead worker prefetched
CONFIG = {
    "core.executor": "CeleryExecutor",
    "celery.operation_timeout": 60,
    "scheduler.task_instance_heartbeat_timeout": 30,  # how long a dead worker goes unnoticed
    "scheduler.task_instance_heartbeat_timeout_detection_interval": 1,
    "workers.min_heartbeat_interval": 2,
}


@dataclass
class Worker:
    """It listens on the default queue and on one of its own name."""

    home: Path
    process: psutil.Process

    def kill(self):
        """As when a machine is lost: no process gets to see another die."""
        frozen = set()
        while found := {self.process, *self.process.children(recursive=True)} - frozen:
            for process in found:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            frozen |= found
        for process in frozen:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def task_logs(self, task_id="*"):
        return sorted(self.home.glob(f"logs/dag_id=*/run_id=*/task_id={task_id}/**/*.log"))


@dataclass
class Cluster:
    folder: Path  # holds the home of each machine
    airflow: Airflow
    workers: dict[str, Worker]
    s3: S3Server

    @property
    def bucket_url(self):
        return f"s3://{CONN_ID}@{self.s3.bucket}"

    @property
    def store(self):
        """The test's own way into the bucket."""
        return s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=self.s3.endpoint, use_listings_cache=False)

    def errors(self):
        """The exceptions that tasks logged, each once."""
        logs = [log.read_text() for worker in self.workers.values() for log in worker.task_logs()]
        lines = [json.loads(line) for text in logs for line in text.split("\n")[:-1]]
        found = {
            f"{line.get('task_id')}: {error['exc_type']}: {error['exc_value']}"
            for line in lines
            for error in line.get("error_detail") or ()
        }
        return "\n".join([*sorted(found), f"The logs are in {self.folder}."])


@contextmanager
def running_cluster(folder, s3):
    with ExitStack() as stack:
        config = {
            **CONFIG,
            "database.sql_alchemy_conn": stack.enter_context(postgres(folder)),
            "celery.broker_url": stack.enter_context(redis(folder)),
            "pipeplugin.workspace": f"s3://{CONN_ID}@{s3.bucket}/workspace",
        }
        airflow = Airflow(folder / "airflow", DAGS, config=config)
        airflow.env = _without_credentials(airflow.env)
        stack.enter_context(airflow)
        airflow.api("POST", "/connections", connection(s3) | {"connection_id": CONN_ID})
        workers = {name: stack.enter_context(_worker(name, folder / name, airflow.env)) for name in SLOTS}
        yield Cluster(folder, airflow, workers, s3)


def connection(s3):
    extra = {"endpoint_url": s3.endpoint, "region_name": "us-east-1"}
    return {"conn_type": "aws", "login": KEY, "password": SECRET, "extra": json.dumps(extra)}


def _without_credentials(env):
    """Only the connection can say where the store is, and open it."""
    return {name: value for name, value in env.items() if not name.startswith("AWS_")} | {
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
    }


@contextmanager
def _worker(name, home, env):
    dags = shutil.copytree(DAGS, home / "dags")
    env = env | {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__DAGS_FOLDER": str(dags), "TMPDIR": str(home)}
    command = [sys.executable, "-m", "airflow", "celery", "worker", "--skip-serve-logs"]
    command += ["--without-mingle", "--without-gossip", "--celery-hostname", name]
    command += ["--queues", f"default,{name}", "--concurrency", str(SLOTS[name])]
    with service(command, home / "worker.log", ready=" ready.", env=env, cwd=home) as process:
        yield Worker(home, process)
