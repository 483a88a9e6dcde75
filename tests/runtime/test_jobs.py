"""What runs when, which version of a blob it gets, and what a run keeps."""

import os
import subprocess
import sys
import tempfile
from collections import Counter, OrderedDict
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from airflow_pipeplugin import Blob, History, Job, Node, from_items, open_run, read_jsonl, read_parquet, read_text
from airflow_pipeplugin.cli.main import main
from airflow_pipeplugin.runtime.workspace import WorkspaceError
from airflow_pipeplugin.state.errors import FormatError
from tests.support.equality import exact
from tests.support.jobs import Boom, in_child, kill_self, numbers, one_task, reference_job, run_until_done


def test_the_reference_job(tmp_path):
    run = reference_job().run(tmp_path, "run")
    assert dict(run) == {"total": 145, "done": True, "totals": [103, 115, 136, 145]}
    assert run.epochs == 4
    assert open_run(tmp_path, "reference", "run").history("total")[-2:] == [136, 145]
    assert run.folder.record().finished


def test_groups_run_in_order_up_to_the_limit_of_epochs(tmp_path, fuse):
    job = Job("order", max_epochs=2)
    for group in (job.exit, job.download, job.epoch, job.init):
        group.task(lambda ctx, label=group.name: fuse((label, ctx.epoch)), name="note", outputs=[])
    job.stop_when(lambda ctx: fuse(("stop", ctx.epoch)))
    assert job.run(tmp_path).epochs == 2
    assert fuse.seen == [
        ("init", 0),
        ("epoch", 1),
        ("stop", 1),
        ("epoch", 2),
        ("stop", 2),
        ("download", 2),
        ("exit", 2),
    ]


def test_a_job_with_no_tasks_runs(tmp_path):
    assert dict(Job("empty").run(tmp_path)) == {}


def test_a_run_resumed_after_its_last_epoch_runs_no_further_one(tmp_path, fuse):
    job = Job("deadline", max_epochs=9)
    job.epoch.task(lambda ctx: fuse(ctx.epoch), name="work", outputs=[])
    job.stop_when(lambda: len(fuse.seen) == 3)  # true only at that moment
    job.download.task(lambda: fuse("download"), name="gather", outputs=[])
    fuse.arm("download")
    with pytest.raises(Boom):
        job.run(tmp_path, "run")
    fuse.arm()
    assert job.run(tmp_path, "run").epochs == 3
    assert fuse.seen == ["download"]


def test_an_always_task_runs_after_a_failure_and_again_after_the_resume(tmp_path, fuse):
    job = reference_job(fuse)
    job.exit.task(lambda: fuse("ordinary"), name="ordinary", outputs=[])
    job.exit.task(lambda total=None, totals=None: fuse((total, totals)), name="release", outputs=[], always=True)
    fuse.arm(7)
    with pytest.raises(Boom):
        job.run(tmp_path, "run")
    assert fuse.seen[-2:] == [6, (115, None)]
    assert not open_run(tmp_path, "reference", "run").folder.record().finished
    fuse.arm()
    job.run(tmp_path, "run")
    job.run(tmp_path, "run")
    assert fuse.seen == [7, 8, 9, "ordinary", (145, [103, 115, 136, 145])]


def test_an_always_task_that_fails_does_not_hide_the_first_error(tmp_path):
    job = one_task(lambda: 1 / 0)
    job.exit.task(lambda: [][0], name="release", outputs=[], always=True)
    with pytest.raises(ZeroDivisionError, match=r"exit\.release failed as well"):
        job.run(tmp_path)


def test_a_task_reads_the_latest_earlier_write_and_gets_its_own_copy(tmp_path):
    job = Job("versions", max_epochs=2)
    job.init.task(lambda: ["init"], name="trail")

    @job.epoch.task
    def before(trail):
        trail.append("scribble")
        return trail[:-1]

    job.epoch.task(lambda ctx, trail: [*trail, ctx.epoch], name="extend", outputs="trail")
    job.epoch.task(lambda trail: trail, name="after")
    run = job.run(tmp_path)
    assert run.history("before") == [["init"], ["init", 1]]
    assert run.history("after") == [["init", 1], ["init", 1, 2]]


def test_a_history_holds_the_epochs_that_have_ended(tmp_path):
    job = Job("history", max_epochs=3)
    job.epoch.task(lambda ctx: np.float32(ctx.epoch), name="loss")

    @job.download.task
    def losses(loss: History):
        assert (len(loss), loss[-1], min(loss), loss.index(2)) == (3, 3, 1, 1)
        with pytest.raises(IndexError, match="history of 3 epochs"):
            loss[3]
        return loss

    assert exact(job.run(tmp_path)["losses"]) == exact([np.float32(epoch) for epoch in (1, 2, 3)])


def test_a_blob_keeps_its_type(tmp_path):
    def values():
        plain = [None, True, 1, 1.0, float("inf"), 2**100, "é", b"\0", (1, [2]), {3}, {(1, 2): 3}, Path("a/b")]
        return (*plain, OrderedDict(a=1), Counter("aab"), date(2026, 1, 1), np.eye(2), np.int8(3), pa.table({"a": [1]}))

    job = Job("types")
    job.download.task(values, outputs=[f"blob{index}" for index in range(len(values()))])
    run = job.run(tmp_path)
    assert [exact(run[f"blob{index}"]) for index in range(len(run))] == list(map(exact, values()))


class Custom:
    pass


def test_only_a_job_that_allows_pickles_stores_and_loads_them(tmp_path):
    def task():
        return {"inner": [Custom()]}

    with pytest.raises(TypeError, match=r"result\['inner'\]\[0\].*allow_pickle"):
        one_task(task).run(tmp_path)
    assert isinstance(one_task(task, allow_pickle=True).run(tmp_path, "run")["result"]["inner"][0], Custom)
    with pytest.raises(FormatError, match="pickle"):
        open_run(tmp_path, "single", "run")["result"]
    assert open_run(tmp_path, "single", "run", allow_pickle=True)["result"]


def test_state_that_cannot_be_stored_is_refused_before_the_work(tmp_path):
    with pytest.raises(TypeError, match=r"Cannot store model: model\[0\]"):
        one_task(lambda ctx: ctx.resume(model=[Custom()]) and None, commit_every=3600).run(tmp_path)


def test_a_folder_becomes_a_blob_of_which_each_reader_gets_a_copy(tmp_path):
    job = Job("folders")

    @job.init.task
    def model(ctx):
        folder = ctx.folder()
        (folder / "empty").mkdir()
        (folder / "Weights.bin").write_bytes(b"123")
        return folder

    job.epoch.task(lambda model: (model / "Weights.bin").unlink(), name="spoil", outputs=[])
    job.download.task(lambda model: {"file": model / "Weights.bin"}, name="picked")
    assert job.run(tmp_path, "run")["picked"]["file"].read_bytes() == b"123"
    assert sorted(path.name for path in job.run(tmp_path, "run")["model"].iterdir()) == ["Weights.bin", "empty"]


@pytest.mark.parametrize("reader", ["feed", "pipe", "shards"])
def test_reading_the_files_of_a_folder_blob_resumes(tmp_path, fuse, monkeypatch, reader):
    def note(record):
        fuse(record["text"])
        return record

    def lines(ctx, raw):
        state = ctx.resume(lines=[])
        for record in ctx.feed(read_text(raw), workers=0):
            state.lines.append(note(record))
        return state.lines

    job = Job("downloaded", commit_every=0)

    @job.init.task
    def raw(ctx):
        folder = ctx.folder()
        (folder / "lines.txt").write_text("a\nb\nc\nd\n")
        return folder

    if reader == "feed":
        job.download.task(lines)
    else:
        pipe = read_text(Blob("raw"), chunk_bytes=2).map(note).write_jsonl()
        job.download.add("lines", pipe, workers=0, shards=1 + (reader == "shards"))
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    fuse.arm("d", action=kill_self)
    assert in_child(lambda: job.run(tmp_path, "run")) < 0
    fuse.arm()
    assert [record["text"] for record in job.run(tmp_path, "run")["lines"]] == list("abcd")
    assert "a" not in fuse.seen
    assert not os.listdir(tmp_path / "temporary")


def test_any_run_id_is_safe_and_no_two_share_a_folder(tmp_path):
    ids = ["a", "A", "..", "../a", "a/b", "a-b", "", "é", "x" * 400, "x" * 401, "manual__2026-01-01T00:00:00+00:00"]
    job = one_task(lambda ctx: ctx.run_id)
    assert [job.run(tmp_path / "work", run_id)["result"] for run_id in ids] == ids
    assert [open_run(tmp_path / "work", "single", run_id)["result"] for run_id in ids] == ids
    assert len({name.lower() for name in os.listdir(tmp_path / "work/single/runs")}) == len(ids)
    assert os.listdir(tmp_path) == ["work"]


def test_params_inputs_date_and_epochs_are_kept_for_a_resume(tmp_path, fuse):
    def task(ctx, rate, raw):
        fuse(ctx.epoch)
        return rate, raw, ctx.logical_date

    job = one_task(task, params={"rate": 1}, external=["raw"], max_epochs=5)
    fuse.arm(2)
    with pytest.raises(Boom):
        job.run(tmp_path, "run", {"rate": 2}, {"raw": (1, 2)}, max_epochs=2, logical_date=datetime(2026, 3, 4))
    assert job.run(tmp_path, "run")["result"] == (2, (1, 2), datetime(2026, 3, 4, tzinfo=UTC))
    assert fuse.seen == [1, 2]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "needs the input 'raw'.*--input"),
        ({"inputs": {"raw": 1, "rwa": 1}}, "takes no input 'rwa'"),
        ({"inputs": {"raw": 1}, "params": {"rate": 1}}, "has no param 'rate'"),
    ],
)
def test_a_missing_or_unknown_name_fails_before_init(tmp_path, fuse, given, message):
    job = one_task(lambda raw: raw, external=["raw"])
    job.init.task(lambda: fuse("init"), name="first", outputs=[])
    with pytest.raises(ValueError, match=message):
        job.run(tmp_path, **given)
    assert fuse.seen == []


def test_the_workspace_is_the_argument_the_jobs_the_variable_or_a_folder_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Job("a").run()
    monkeypatch.setenv("PIPEPLUGIN_WORKSPACE", "variable")
    Job("b").run()
    Job("c", workspace="own").run()
    Job("d", workspace="own").run("argument")
    assert sorted(map(str, Path().glob("*/?"))) == [".pipeplugin/a", "argument/d", "own/c", "variable/b"]


def test_open_run_names_what_it_cannot_find(tmp_path):
    reference_job().run(tmp_path, "run")
    with pytest.raises(FileNotFoundError, match="no run 'other' of job 'reference'"):
        open_run(tmp_path, "reference", "other")
    with pytest.raises(KeyError, match="no blob 'totl'; it has"):
        open_run(tmp_path, "reference", "run")["totl"]
    record = tmp_path / "reference/runs/run/run.json"
    record.write_text(record.read_text().replace('"format": 1', '"format": 7'))
    with pytest.raises(WorkspaceError, match="format version 7"):
        open_run(tmp_path, "reference", "run")


def test_paths_are_sandboxed_templates(tmp_path):
    def job(path):
        job = Job("templates", params={"language": "en"})
        job.download.add(
            "copy", read_text(f"{tmp_path}/{path}").write_jsonl(f"{tmp_path}/out/{{{{ run_id }}}}"), workers=0
        )
        return job

    (tmp_path / "2026-03-03-en.txt").write_text("hello\n")
    run = job("{{ macros.ds_add(ds, -1) }}-{{ params.language }}.txt").run(
        tmp_path / "work", "night", logical_date=date(2026, 3, 4)
    )
    assert (list(run["copy"]), run["copy"].url) == ([{"text": "hello"}], f"{tmp_path}/out/night")
    with pytest.raises(ValueError, match=r"'day' is undefined\. A local run knows ds"):
        job("{{ day }}.txt").run(tmp_path / "work")
    with pytest.raises(ValueError, match="unsafe"):
        job("{{ ds.__class__ }}.txt").run(tmp_path / "work")


def test_a_feed_of_some_batches_carries_on_and_then_starts_a_new_pass(tmp_path):
    def task(ctx):
        feed = ctx.feed(numbers(20).shuffle().batch(5), batches=2, workers=0)
        return [(feed.index, feed.exhausted, batch["n"].tolist()) for batch in feed]

    epochs = list(one_task(task, max_epochs=4).run(tmp_path).history("result"))
    assert [[step[:2] for step in epoch] for epoch in epochs] == [[(1, False), (2, False)], [(1, False), (2, True)]] * 2
    first, second = ([n for epoch in half for *_, batch in epoch for n in batch] for half in (epochs[:2], epochs[2:]))
    assert sorted(first) == sorted(second) == list(range(20))
    assert first != second


def test_after_a_break_the_next_epoch_takes_the_next_batch(tmp_path):
    def task(ctx):
        feed = ctx.feed(numbers(2), batches=5, workers=0)
        for record in feed:  # noqa: B007
            break
        return record["n"], feed.exhausted

    assert one_task(task, max_epochs=3).run(tmp_path).history("result") == [(0, False), (1, True), (0, False)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ctx: ctx.feed([1, 2]), "takes a pipe or a Loader, not list.*read_parquet.*from_items"),
        (lambda ctx: ctx.feed(numbers(1).write_jsonl()), "without a sink"),
        (lambda ctx: ctx.feed(numbers(1), batches=0), "batches is a whole number of at least 1"),
        (lambda ctx: list(ctx.feed(read_parquet(Blob("corpus")))), "'corpus' is not an input of this task"),
    ],
)
def test_a_wrong_call_of_feed_names_the_remedy(tmp_path, call, message):
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        one_task(call).run(tmp_path)


def test_seeds_follow_the_job_the_task_and_the_epoch_and_leave_the_caller_alone(tmp_path):
    def draws(seed):
        return list(
            one_task(lambda ctx: (ctx.seed, np.random.rand()), max_epochs=2, seed=seed).run(tmp_path).history("result")
        )

    np.random.seed(0)
    assert draws(1) == draws(1)
    assert len({value for draw in draws(1) + draws(2) for value in draw}) == 8
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_shards_give_the_same_records_and_each_resumes_alone(tmp_path, fuse):
    def note(record):
        fuse(record["n"])
        return record

    job = Job("shards", commit_every=0)
    pipe = from_items([{"n": n, "key": n % 7} for n in range(12)]).dedup("key").map(note).write_parquet()
    job.download.add("unique", pipe, shards=3, workers=0)
    fuse.arm(5)
    assert [record["n"] for record in run_until_done(job, tmp_path)["unique"]] == list(range(7))
    assert len(job.run(tmp_path, "run")["unique"]) == 7
    assert fuse.seen.count(0) == fuse.seen.count(4) == 1
    assert not [*tmp_path.rglob("*.part"), *tmp_path.rglob("phases/*/blobs/*/*")]


def test_shards_start_over_when_a_listed_file_changes(tmp_path, fuse, log):
    def note(record):
        fuse(record["text"])
        return record

    (tmp_path / "in.txt").write_text("a\nb\nc\nd\n")
    job = Job("shards", commit_every=0)
    job.download.add("copy", read_text(tmp_path / "in.txt").map(note).write_jsonl(), shards=2, workers=0)
    fuse.arm("d")
    with pytest.raises(Boom):
        job.run(tmp_path / "work", "run")
    (tmp_path / "in.txt").write_text("w\nx\ny\nz\n")
    assert [record["text"] for record in job.run(tmp_path / "work", "run")["copy"]] == list("wxyz")
    assert "download.copy.freeze: starting over" in log.text


def test_a_node_keeps_its_blobs_until_a_download_task_publishes_them(tmp_path):
    job = Job("nodes", nodes={"gpu": Node(workspace=tmp_path / "gpu")})
    job.init.add("rows", numbers(3).write_parquet(), node="gpu", workers=0)
    job.init.task(lambda: b"private bytes", name="secret", node="gpu")
    job.download.task(lambda rows, secret: (rows, len(secret)), name="publish", outputs=["table", "size"], node="gpu")
    job.exit.task(lambda table, size: len(list(table)) + size, name="count")
    assert job.run(tmp_path / "shared", "run")["secret"] == b"private bytes"
    assert not any(b"private bytes" in path.read_bytes() for path in (tmp_path / "shared").rglob("*") if path.is_file())
    (tmp_path / "gpu").rename(tmp_path / "out of reach")
    run = open_run(tmp_path / "shared", "nodes", "run")
    assert (list(run["table"]), run["count"]) == (list(numbers(3)), 16)


def test_a_finished_task_keeps_only_its_outputs_its_fence_and_its_handover(tmp_path, fuse):
    job = reference_job(fuse)
    job.init.add("rows", numbers(5).write_parquet(), workers=0)
    fuse.arm(4)
    tasks = Path(run_until_done(job, tmp_path).folder.storage.url, "tasks")
    kept = [path.relative_to(tasks).parts for path in tasks.rglob("*") if path.is_file()]
    assert {parts[2] for parts in kept if parts[:2] == ("epoch.add", "2")} == {"head", "blobs"}
    assert {parts[2] for parts in kept if parts[:2] == ("init.rows", "parts")} == {"1-dataset"}


def test_a_damaged_blob_is_made_again(tmp_path, fuse, log):
    job = reference_job(fuse)
    fuse.arm(0)
    with pytest.raises(Boom):
        job.run(tmp_path, "run")
    [blob] = tmp_path.rglob("init.total/blobs/*/total")
    blob.write_bytes(blob.read_bytes()[:-1] + b"x")
    assert job.run(tmp_path, "run")["total"] == 145
    assert f"init.total: starting over, because {blob} is damaged" in log.text


def test_a_job_of_plain_functions_imports_no_heavy_library(tmp_path):
    script = f"""
import sys
from airflow_pipeplugin import Job
job = Job("light")
job.epoch.task(lambda ctx: ctx.resume(total=1).total, name="total")
job.run({str(tmp_path)!r})["total"]
heavy = "airflow fsspec jinja2 numpy pendulum psutil pyarrow rich torch".split()
print([name for name in heavy if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize("kind", ["pipe", "feed"])
def test_a_failed_task_shows_the_records_that_it_rejected(tmp_path, capsys, kind):
    (tmp_path / "in.jsonl").write_text('{"n": 1}\nbad\n{"n": 2}\nworse\n')
    job, rows = Job("rejects", commit_every=0), read_jsonl(tmp_path / "in.jsonl").skip_errors(1)
    if kind == "pipe":
        job.download.add("rows", rows.write_jsonl())
    else:
        job.download.task(lambda ctx: list(ctx.feed(rows)), name="rows")
    for _ in range(2):
        with pytest.raises(Exception, match="More records were rejected"):
            job.run(tmp_path / "work", "run")
    main(["status", "--workspace", str(tmp_path / "work"), "--run-id", "run"])
    shown = capsys.readouterr().out
    assert "2 rejected" in shown
    assert shown.count("in.jsonl, line 2:") == 1
