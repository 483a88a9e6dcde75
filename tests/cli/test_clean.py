import time

import pytest

from airflow_pipeplugin import Job, Node, from_items, read_jsonl, read_parquet
from airflow_pipeplugin.cli.main import main
from airflow_pipeplugin.runtime.task import start_run
from airflow_pipeplugin.runtime.workspace import RunFolder
from airflow_pipeplugin.state.storage import Storage

DAY = 86400


def clean(workspace, *arguments):
    assert main(["clean", "--workspace", str(workspace), *arguments]) == 0
    return sorted(folder.run_id for folder in RunFolder.find(workspace))


def run_days_ago(days, job, run_id, monkeypatch):
    now = time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now() - days * DAY)
        return job.run(run_id=run_id)


def test_only_runs_older_than_the_age_go_and_nothing_of_them_stays(tmp_path, monkeypatch, capsys):
    workspace, node = tmp_path / "workspace", tmp_path / "node"
    job = Job("j", workspace=workspace, max_epochs=2, external=["x"], nodes={"gpu": Node(workspace=str(node))})
    job.init.add("rows", from_items([{"n": 1}]).write_parquet(), node="gpu")
    job.epoch.task(name="one")(lambda: 1)
    job.stop_when(lambda one: True)
    run_days_ago(3, job, "old", monkeypatch)
    run_days_ago(1, job, "recent", monkeypatch)
    job.run(run_id="given", inputs={"x": 1})

    assert clean(workspace, "--older-than", "2d", "--dry-run") == ["given", "old", "recent"]
    assert "Would delete j old, idle for 3 d" in capsys.readouterr().out
    assert clean(workspace, "--older-than", "2d", "--job", "other") == ["given", "old", "recent"]
    assert clean(workspace, "--older-than", "48h") == ["given", "recent"]
    assert clean(workspace, "--older-than", "0") == []
    assert Storage.at(tmp_path).walk() == []


def test_a_workspace_in_an_object_store_is_cleaned(s3):
    job = Job("j", workspace=s3.url)
    job.init.task(name="one")(lambda: 1)
    job.run()
    assert main(["clean", "--workspace", s3.url, "--older-than", "0"]) == 0
    assert Storage.at(s3.url).walk() == []


def test_a_running_run_is_never_deleted(tmp_path):
    job = Job("j", workspace=tmp_path)
    job.init.task(name="left")(lambda: clean(tmp_path, "--older-than", "0", "--unfinished"))
    assert job.run(run_id="live")["left"] == ["live"]


def test_a_run_that_may_be_retried_goes_only_when_asked(tmp_path, capsys):
    job = Job("j", workspace=tmp_path)
    job.init.task(name="bad")(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        job.run(run_id="failed")
    assert clean(tmp_path, "--older-than", "0") == ["failed"]
    assert "Kept 1 run that did not finish" in capsys.readouterr().out
    assert clean(tmp_path, "--older-than", "0", "--unfinished") == []


def test_a_run_that_waits_for_its_next_task_is_never_deleted(tmp_path):
    job = Job("j", workspace=tmp_path)
    job.init.task(name="one")(lambda: 1)
    start_run(job.check(), RunFolder(tmp_path, "j", "", "queued"))
    assert clean(tmp_path, "--older-than", "0", "--unfinished") == ["queued"]


def test_an_old_run_that_has_just_been_started_again_is_never_deleted(tmp_path, monkeypatch):
    job = Job("j", workspace=tmp_path)
    job.init.task(name="one")(lambda: 1)
    run_days_ago(3, job, "again", monkeypatch)
    start_run(job.check(), RunFolder(tmp_path, "j", "", "again"))
    assert clean(tmp_path, "--older-than", "1d", "--unfinished") == ["again"]


def test_the_runs_of_another_tool_in_the_workspace_are_left_alone(tmp_path):
    foreign = tmp_path / "experiments/runs/first/run.json"
    foreign.parent.mkdir(parents=True)
    foreign.write_text('{"loss": 1}')
    assert clean(tmp_path, "--older-than", "0", "--unfinished") == []
    assert foreign.exists()


def test_keys_are_remembered_after_their_run_is_deleted(tmp_path):
    job = Job("j", workspace=tmp_path)
    job.init.add("rows", from_items([{"n": 1}]).dedup("n", across_runs=True).write_parquet(tmp_path / "out"))
    job.run()
    assert clean(tmp_path, "--older-than", "0") == []
    assert len(job.run()["rows"]) == 0
    assert list(read_parquet(tmp_path / "out")) == [{"n": 1}]


def test_memory_and_the_users_own_path_stay_even_inside_the_runs_folder(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.jsonl").write_text('{"n": 1}\n')
    out = RunFolder(tmp_path, "j", "", "first").storage.url + "/out"
    job = Job("j", workspace=tmp_path)
    job.init.add("rows", read_jsonl(tmp_path / "in", only_new=True).write_parquet(out))
    job.run(run_id="first")
    assert clean(tmp_path, "--older-than", "0") == []
    assert len(job.run(run_id="second")["rows"]) == 0
    assert list(read_parquet(out)) == [{"n": 1}]


@pytest.mark.parametrize("age", ["30", "-1d", "month"])
def test_an_age_needs_a_unit(tmp_path, capsys, age):
    with pytest.raises(SystemExit, match="2"):
        main(["clean", "--workspace", str(tmp_path), f"--older-than={age}"])
    assert "a number with a unit" in capsys.readouterr().err
