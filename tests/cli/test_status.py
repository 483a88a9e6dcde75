import json
import pickle
import time
from dataclasses import replace

import numpy as np
import pytest

from airflow_pipeplugin import Job, from_items, read_jsonl
from airflow_pipeplugin.cli.main import main
from airflow_pipeplugin.runtime.status import read_status
from airflow_pipeplugin.runtime.workspace import Attempt, Unit


@pytest.fixture
def status(tmp_path, capsys):
    def status(*arguments):
        capsys.readouterr()
        assert main(["status", "--workspace", str(tmp_path), *arguments]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in arguments else output

    return status


@pytest.fixture
def failed_once(tmp_path):
    """A job that has failed part-way through its second epoch, and will not again."""
    (tmp_path / "in.jsonl").write_text('{"n": 1}\n{"n": \x1b[2J[red]\n{"n": 2}\n')
    job = Job("sums", max_epochs=3, workspace=tmp_path, commit_every=0)
    job.init.add("rows", read_jsonl(tmp_path / "in.jsonl").skip_errors(1).write_parquet())
    marker = str(tmp_path / "failed")

    @job.epoch.task(version="1")
    def total(ctx):
        state = ctx.resume(total=np.float32(0))
        for record in ctx.feed(from_items([{"n": n} for n in range(10)]), workers=0):
            if (ctx.epoch, ctx.attempt, record["n"]) == (2, 1, 4):
                raise ValueError("\x1b[2J[red] " + marker)
            state.total += record["n"] * ctx.epoch
        return state.total

    @job.download.task
    def report(total):
        return f"{total}"

    with pytest.raises(ValueError, match="red"):
        job.run(run_id="first")
    return job


def test_a_failed_run_shows_where_it_stands(failed_once, status):
    (run,) = status("--json")
    assert (run["job"], run["run_id"], run["state"], run["epochs"]) == ("sums", "first", "failed", 1)
    assert [(task["id"], task["epoch"], task["state"]) for task in run["tasks"]] == [
        ("init.rows", 0, "success"),
        ("epoch.total", 1, "success"),
        ("epoch.total", 2, "failed"),
        ("download.report", 0, "waiting"),
    ]
    rows = run["tasks"][0]
    assert (rows["records"], rows["rejected"]) == (2, 1)
    assert [(each["file"].rpartition("/")[2], each["line"]) for each in rows["rejected_records"]] == [("in.jsonl", 2)]
    assert [warning["code"] for warning in run["warnings"]] == ["unused-blob"]
    assert "total = total(" in run["plan"]


def test_a_resumed_run_shows_each_attempt_and_its_numbers_by_epoch(failed_once, status):
    failed_once.run(run_id="first")
    (run,) = status("--json")
    assert (run["state"], run["series"]) == ("success", {"total": {"1": 45, "2": 90, "3": 135}})
    first, second = run["tasks"][2]["attempts"]
    assert (first["outcome"], second["outcome"], second["resumed_at"]) == ("failed", "success", 4)
    assert run["saved_seconds"] == second["saved_seconds"] > 0


def test_the_table_shows_the_same_and_keeps_text_as_text(failed_once, status):
    failed_once.run(run_id="first")
    output = status()
    for fact in ("sums first: success, 3 of 3 epochs", "total=135", "resumed at 4 records", "in.jsonl, line 2: "):
        assert fact in output
    assert r"ValueError: \x1b[2J[red]" in output


def test_several_runs_are_listed_newest_first(failed_once, status):
    failed_once.run(run_id="second", max_epochs=1)
    assert [line.split()[:3] for line in status().splitlines()[1:3]] == [
        ["sums", "second", "success"],
        ["sums", "first", "failed"],
    ]
    assert [run["run_id"] for run in status("--json", "--run-id", "first")] == ["first"]
    assert [run["run_id"] for run in status("--json", "--limit", "1")] == ["second"]
    assert status("--json", "--job", "other") == []


def test_an_unknown_workspace_or_run_is_an_error(tmp_path, capsys):
    assert main(["status", "--workspace", str(tmp_path / "typo")]) == 1
    assert main(["status", "--workspace", str(tmp_path), "--run-id", "typo"]) == 1
    assert [line.split(": ")[2][:16] for line in capsys.readouterr().err.splitlines()] == [
        "there is no work",
        "there is no run ",
    ]


def test_status_unpickles_nothing(tmp_path, status, monkeypatch):
    job = Job("pickles", workspace=tmp_path, allow_pickle=True)
    job.init.task(name="span")(lambda: range(3))
    job.run()
    monkeypatch.delattr(pickle, "loads")
    assert status("--json")[0]["state"] == "success"


@pytest.fixture
def folder(tmp_path):
    """A run with a task in two shards, and none of its progress."""
    job = Job("shards", workspace=tmp_path)
    job.init.add("rows", from_items([{"n": n} for n in range(8)]).write_jsonl(), shards=2)
    folder = job.run().folder
    (task,) = read_status(folder).tasks
    assert (task.state, task.records, task.fraction) == ("success", 8, 1)
    folder.storage.delete_tree("attempts")
    folder.storage.delete_tree("tasks")
    return folder


def note(shard, generation, started_ago, updated_ago, records, resumed=None):
    def progress(records):
        return {"records": records, "rejected": 0, "fraction": records / 1000}

    now = time.time()
    return Attempt(
        unit=Unit("init.rows", 0, "write", shard),
        generation=generation,
        attempt=generation,
        started=now - started_ago,
        updated=now - updated_ago,
        progress=progress(records),
        resumed=resumed and {**progress(resumed), "seconds": 7},
    )


def test_rate_and_time_left_count_only_this_attempts_work_over_all_shards(folder):
    for each in (note(0, 1, 30, 20, 450), note(0, 2, 10, 0, 500, resumed=400), note(1, 1, 10, 0, 200)):
        folder.write_attempt(each)
    run = read_status(folder)
    (task,) = run.tasks
    assert (run.state, task.state, task.records, run.saved_seconds) == ("running", "running", 700, 7)
    assert (task.fraction, task.rate, task.seconds_left) == pytest.approx((0.35, 30, 50), rel=0.05)
    assert [attempt.outcome for attempt in task.attempts] == ["killed", "running", "running"]


def test_a_killed_attempt_gets_credit_for_what_it_committed_after_its_last_note(folder):
    folder.write_attempt(note(0, 1, 30, 25, 300))
    folder.write_attempt(note(0, 2, 10, 0, 500, resumed=400))
    killed = read_status(folder).tasks[0].attempts[0]
    assert (killed.records, killed.fraction, killed.seconds) == (400, 0.4, pytest.approx(7))


def test_an_attempt_with_no_sign_of_life_is_not_called_running(folder):
    folder.write_attempt(note(0, 1, 300, 200, 450))
    assert (read_status(folder).state, read_status(folder).tasks[0].seconds_left) == ("silent", None)
    assert (read_status(folder, over=True).state, read_status(folder, over=True).tasks[0].state) == ("failed", "killed")


def test_errors_and_reasons_can_be_left_out(folder):
    folder.write_attempt(replace(note(0, 1, 1, 0, 1), outcome="failed", error="secret", started_over="secret"))
    assert "secret" in repr(read_status(folder))
    assert "secret" not in repr(read_status(folder, private=False))
