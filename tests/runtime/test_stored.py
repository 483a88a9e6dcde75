from shutil import copytree

import pytest

from airflow_pipeplugin import open_run
from airflow_pipeplugin.runtime.workspace import FORMAT
from tests.runtime.stored import HERE, stored_job


@pytest.fixture(params=range(1, FORMAT + 1))
def workspace(request, tmp_path):
    return copytree(HERE / f"format-{request.param}", tmp_path / "moved")


def test_a_stored_workspace_opens_wherever_it_is(workspace):
    run = open_run(workspace, "stored", "night")
    assert (run.epochs, run.params, run["offset"]) == (1, {"scale": 10}, 100)
    assert list(run["rows"]) == [{"n": n} for n in range(4)]
    assert run["weights"].tolist() == [160, 110]
    assert (run["notes"] / "notes.txt").read_text() == "kept as files"


def test_a_stored_workspace_resumes_where_it_stopped(workspace):
    seen = []
    run = stored_job(lambda *at: seen.append(at)).run(workspace, "night")
    assert seen == [(2, 2), (2, 3)]
    assert run["summary"] == ("kept as files", [[160, 110], [220, 136]])
