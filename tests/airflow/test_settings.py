"""The workspace, connections and provider metadata, with no database."""

import json
import os
import subprocess
import sys

import pytest

from airflow_pipeplugin.airflow import connections
from airflow_pipeplugin.airflow.attempt import find_workspace


def test_the_workspace_is_the_argument_then_the_variable_then_the_config_then_under_airflows_home(monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", "/home/airflow")
    assert find_workspace() == "/home/airflow/pipeplugin"
    monkeypatch.setenv("AIRFLOW__PIPEPLUGIN__WORKSPACE", "/configured")
    assert find_workspace() == "/configured"
    monkeypatch.setenv("PIPEPLUGIN_WORKSPACE", "/variable")
    assert find_workspace() == "/variable"
    assert find_workspace("/argument") == "/argument"


def test_airflow_lists_the_config_section_of_the_provider():
    command = [sys.executable, "-m", "airflow", "config", "list", "--section", "pipeplugin", "--include-descriptions"]
    output = subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ).stdout
    assert "Where jobs keep their blobs" in output


def test_airflows_services_import_the_package_once_for_all_dag_files():
    script = """
import sys
from airflow.jobs.job import Job
from airflow.plugins_manager import get_fastapi_plugins
get_fastapi_plugins()
assert "airflow_pipeplugin.job" not in sys.modules
Job()
assert "airflow_pipeplugin.job" in sys.modules and "pyarrow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_fork_server_imports_the_package_once_for_all_tasks_beside_what_it_was_told_to():
    script = """
import multiprocessing
from airflow.jobs.job import Job
multiprocessing.set_forkserver_preload(["colorsys"])
Job()
with multiprocessing.get_context("forkserver").Pool(1) as pool:
    loaded = pool.apply(eval, ["set(__import__('sys').modules)"])
assert {"colorsys", "airflow_pipeplugin.airflow.attempt"} <= loaded and "pyarrow" not in loaded
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_connection_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_LABELS", "postgres://reader:hunter22@127.0.0.1:5432/labels")
    found = connections.connection("labels")
    assert (found.login, found.password, found.port) == ("reader", "hunter22", 5432)


def test_a_filesystem_takes_its_endpoint_from_the_connection(monkeypatch):
    settings = {
        "conn_type": "aws",
        "login": "key",
        "password": "secret",
        "extra": {"endpoint_url": "http://127.0.0.1:1"},
    }
    monkeypatch.setenv("AIRFLOW_CONN_STORE", json.dumps(settings))
    assert connections.filesystem("s3", "store").endpoint_url == "http://127.0.0.1:1"


def test_a_misspelt_connection_is_an_error_and_not_the_machines_own_credentials():
    with pytest.raises(RuntimeError, match="AIRFLOW_CONN_STOER"):
        connections.filesystem("s3", "stoer")
