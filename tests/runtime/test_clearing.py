"""The runtime as Airflow drives it: one task at a time, with retries, clears and machines of their own."""

import logging
from dataclasses import dataclass, field

import pytest

from airflow_pipeplugin import History, Job, Run, open_run
from airflow_pipeplugin.runtime.task import end_epoch, finish_run, run_task, start_run
from airflow_pipeplugin.runtime.workspace import RunFolder, WorkspaceError
from tests.support.jobs import Boom, numbers, one_task


@dataclass
class Host:
    round: str = "first"
    attempt: int = 1
    log: logging.Logger = field(default_factory=logging.getLogger)
    remembered: dict | None = None

    def remember(self, progress):
        self.remembered = progress

    def known(self):
        return self.remembered

    def redact(self, text):
        return text.replace("Boom", "***")

    def before_claim(self):
        pass

    def report(self, note):
        pass


def started(job, workspace, dag_id="dag"):
    compiled, folder = job.check(), RunFolder(workspace, dag_id, "group", "run")
    start_run(compiled, folder)
    return compiled, folder


def summing(fuse):
    job = Job("sums", commit_every=0)
    job.init.task(lambda: len(fuse.seen), name="start")

    @job.download.task
    def total(ctx, start):
        state = ctx.resume(total=start)
        for record in ctx.feed(numbers(4), workers=0):
            fuse(record["n"])
            state.total += record["n"]
        return state.total

    return job


def test_clearing_resumes_an_unfinished_task_and_runs_a_finished_one_afresh(tmp_path, fuse):
    compiled, folder = started(summing(fuse), tmp_path)
    run_task(compiled, folder, "init.start", Host())
    fuse.arm(2)
    with pytest.raises(Boom):
        run_task(compiled, folder, "download.total", Host())
    for host in (Host("cleared"), Host("cleared", attempt=2)):
        assert run_task(compiled, folder, "download.total", host) == {"blobs": {"total": 6}}
    assert fuse.seen == [0, 1, 2, 3]
    run_task(compiled, folder, "download.total", Host("cleared again"))
    assert fuse.seen == [0, 1, 2, 3] * 2
    assert len(list(tmp_path.rglob("blobs/*/total"))) == 1


def test_a_task_starts_over_when_a_cleared_task_has_changed_its_input(tmp_path, fuse, log):
    compiled, folder = started(summing(fuse), tmp_path)
    run_task(compiled, folder, "init.start", Host())
    fuse.arm(2)
    with pytest.raises(Boom):
        run_task(compiled, folder, "download.total", Host())
    run_task(compiled, folder, "init.start", Host("cleared"))
    assert run_task(compiled, folder, "download.total", Host()) == {"blobs": {"total": 8}}
    assert "starting over, because the blob start changed (saved: 0 " in log.text


def test_a_cleared_run_may_have_fewer_or_more_epochs_and_never_sees_its_later_writes(tmp_path, fuse):
    job = Job("epochs", max_epochs=9)
    job.init.task(lambda: 0, name="count")
    job.epoch.task(lambda count: count + 1, name="count")
    job.stop_when(lambda count: count in fuse.seen)

    @job.download.task
    def counts(count: History):
        return list(count)

    compiled, folder = started(job, tmp_path)
    for epochs in (4, 2, 3):
        fuse.arm()
        fuse(epochs)
        name = f"round {epochs}"
        run_task(compiled, folder, "init.count", Host(name))
        for epoch in range(1, 10):
            run_task(compiled, folder, "epoch.count", Host(name), epoch=epoch)
            if end_epoch(compiled, folder, Host(name), epoch):
                break
        run_task(compiled, folder, "download.counts", Host(name))
        run = Run(folder)
        assert (run.epochs, run["count"], run["counts"]) == (epochs, epochs, list(range(1, epochs + 1)))


def test_a_published_sharded_task_is_cleared_from_its_first_phase(tmp_path):
    job = Job("shards")
    job.download.add("copy", numbers(4).write_jsonl(), shards=2, workers=0)
    compiled, folder = started(job, tmp_path)

    def run(host, phases):
        for phase, shard in phases:
            run_task(compiled, folder, "download.copy", Host(host), phase=phase, shard=shard)

    phases = [("freeze", None), ("write", 0), ("write", 1), ("publish", None)]
    run("first", phases)
    with pytest.raises(WorkspaceError, match=r"Clear download\.copy\.freeze and the tasks after it"):
        run("last one cleared", phases[-1:])
    run("all cleared", phases)
    assert list(Run(folder)["copy"]) == list(numbers(4))


def test_a_retry_that_cannot_see_its_progress_says_that_the_workspace_is_not_shared(tmp_path):
    job, host = one_task(lambda: 1 / 0, group="init"), Host()
    compiled, here = started(job, tmp_path / "here")
    with pytest.raises(ZeroDivisionError):
        run_task(compiled, here, "init.result", host)
    for elsewhere in (RunFolder(tmp_path / "bare", "dag", "group", "run"), started(job, tmp_path / "there")[1]):
        for _ in range(2):
            with pytest.raises(WorkspaceError, match="the workspace is not shared"):
                run_task(compiled, elsewhere, "init.result", host)


def test_a_run_is_finished_only_when_all_its_tasks_are(tmp_path, fuse):
    compiled, folder = started(summing(fuse), tmp_path)
    with pytest.raises(WorkspaceError, match=r"init\.start has not finished"):
        run_task(compiled, folder, "download.total", Host())
    for task in ("init.start", "download.total"):
        assert not folder.record().finished
        run_task(compiled, folder, task, Host())
        finish_run(folder)
    assert folder.record().finished


def test_each_attempt_leaves_a_note(tmp_path, fuse):
    compiled, folder = started(summing(fuse), tmp_path)
    run_task(compiled, folder, "init.start", Host())
    fuse.arm(3)
    with pytest.raises(Boom):
        run_task(compiled, folder, "download.total", Host())
    run_task(compiled, folder, "download.total", Host(attempt=2))
    _, failed, resumed = folder.attempts()
    assert (failed.outcome, failed.error, failed.resumed) == ("failed", "***", None)
    assert (resumed.attempt, resumed.outcome, resumed.resumed["records"]) == (2, "success", 3)
    assert resumed.progress == {"records": 4, "rejected": 0, "fraction": 1}


def test_open_run_asks_for_the_dag_only_where_several_match(tmp_path):
    started(Job("shared"), tmp_path, "one")
    assert open_run(tmp_path, "shared", "run").folder.dag_id == "one"
    started(Job("shared"), tmp_path, "Two")
    assert open_run(tmp_path, "shared", "run", "Two").folder.dag_id == "Two"
    with pytest.raises(ValueError, match=r"dag_id='one'.*dag_id='Two'"):
        open_run(tmp_path, "shared", "run")
