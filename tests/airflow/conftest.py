"""One real Airflow serves all tests marked `scheduler`. They mostly wait, so they run at once, in threads."""

import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.airflow.scenario import Scene
from tests.support.airflow import running_airflow
from tests.support.s3 import KEY, SECRET, S3Server

HERE = Path(__file__).parent
AT_ONCE = 6

# Importing Airflow reads and writes its home, which must not be the developer's own.
HOME = tempfile.TemporaryDirectory(prefix="airflow-home-")
os.environ["AIRFLOW_HOME"] = HOME.name


@pytest.fixture(scope="session")
def store():
    server = S3Server()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def outcomes(request, tmp_path_factory, store):
    """Plays all the selected scenarios. Each test then only collects its own outcome."""
    folder = tmp_path_factory.mktemp("control")
    env = {"CONTROL_FOLDER": str(folder), "PYTHONPATH": str(HERE.parents[1]), "BUCKET": store.bucket}
    config = {"core.parallelism": 2 * AT_ONCE, "workers.min_heartbeat_interval": 1}
    items = [item for item in request.session.items if hasattr(getattr(item, "function", None), "scenario")]
    connection = {
        "conn_type": "aws",
        "login": KEY,
        "password": SECRET,
        "extra": json.dumps({"endpoint_url": store.endpoint}),
    }
    with (
        running_airflow(tmp_path_factory, HERE / "dags", config=config, env=env) as airflow,
        ThreadPoolExecutor(AT_ONCE) as threads,
    ):
        airflow.api("POST", "/connections", {"connection_id": "store", **connection})
        return {
            item.nodeid: threads.submit(item.function.scenario, Scene(airflow, folder, f"run_{number}"))
            for number, item in enumerate(items)
        }
