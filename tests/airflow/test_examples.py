"""Every file in dags/ is fit to be copied."""

import subprocess
import sys
from pathlib import Path

import pytest
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.serialized_objects import DagSerialization

EXAMPLES = Path(__file__).parents[2] / "dags"


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.py")), ids=lambda file: file.name)
def test_airflow_loads_the_example(file):
    bag = DagBag(file)
    assert (bag.import_errors, bag.captured_warnings) == ({}, {})
    assert bag.dags
    for dag in bag.dags.values():
        DagSerialization.to_dict(dag)


def test_the_examples_have_no_findings():
    command = [sys.executable, "-m", "airflow_pipeplugin", "check", "--strict", EXAMPLES]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
