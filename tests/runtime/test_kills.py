"""Real signals, crashes at every storage operation, and a store that fails."""

import errno
import itertools
import signal
import time
import zlib

import numpy as np
import pytest

from airflow_pipeplugin import History, Job, Loader, open_run, read_csv, read_parquet
from airflow_pipeplugin.runtime import termination
from airflow_pipeplugin.state import FencedError
from tests.soak import soak
from tests.support.equality import exact
from tests.support.faults import WRITES, before_each_operation, crash_at
from tests.support.jobs import Boom, in_child, kill_self, numbers, one_task, reference_job, run_until_done

TOTALS = [103, 115, 136, 145]


@pytest.mark.parametrize("record", range(10))
def test_the_reference_job_survives_a_kill_in_any_epoch(tmp_path, fuse, record):
    job = reference_job(fuse)
    fuse.arm(record, action=kill_self)
    assert in_child(lambda: job.run(tmp_path, "run")) == -signal.SIGKILL
    fuse.arm()
    assert job.run(tmp_path, "run")["totals"] == TOTALS
    assert fuse.seen == list(range(record, 10))


def test_a_short_soak(tmp_path):
    counts = soak(tmp_path, least_kills=20, seed=1)
    assert counts["task"] + counts["worker"] >= 20


def small_job():
    job = Job("small", max_epochs=2, commit_every=0)
    job.init.add("data", numbers(2).dedup("n").write_jsonl(), workers=0)

    @job.epoch.task
    def total(ctx, data, total=0):
        state, kept = ctx.resume(total=total), ctx.keep(steps=0)
        for record in ctx.feed(numbers(3), workers=0, batches=2):
            kept.steps += 1
            state.total += record["n"] * kept.steps + len(data)
        return state.total

    @job.stop_when
    def never(total):
        return False

    @job.download.task
    def report(ctx, total: History):
        folder = ctx.folder()
        (folder / "totals.txt").write_text(str(list(total)))
        return folder

    return job


@pytest.mark.timeout(600)
def test_a_crash_at_every_storage_operation_changes_nothing(tmp_path):
    """A crash at a read leaves the same files as one at the next write, so the writes stand for all."""
    job = small_job()
    for number in itertools.count():
        workspace = tmp_path / str(number)
        with crash_at(number, WRITES) as refused:
            job.run(workspace, "run")
        run = job.run(workspace, "run")
        assert list(run["data"]) == [{"n": 0}, {"n": 1}]
        assert (run["report"] / "totals.txt").read_text() == "[6, 14]"
        assert not [*workspace.rglob("journal/**/*.*"), *workspace.rglob("*.part")]
        if not refused:
            break
    assert number > 50


def test_a_job_resumes_on_s3_through_errors_timeouts_and_lost_replies(s3, fuse):
    faults = [
        s3.inject("500", times=1000, every=23),
        s3.inject("timeout", method="GET", times=1000, every=29),
        s3.inject("lost", method="PUT", times=1000, every=7),
    ]
    job = reference_job(fuse)
    job.download.add("copy", numbers(3).write_parquet(), workers=0)
    fuse.arm(4)
    run = run_until_done(job, f"{s3.url}/work")
    assert run["totals"] == TOTALS
    assert fuse.seen == list(range(10))
    assert list(open_run(f"{s3.url}/work", "reference", "run")["copy"]) == list(numbers(3))
    assert all(fault.fired for fault in faults)


def test_a_full_disk_fails_the_task_and_loses_no_commit(tmp_path, fuse):
    def refuse(operation):
        if 4 in fuse.seen:
            raise OSError(errno.ENOSPC, "No space left on device")

    with before_each_operation(refuse, ["create", "write"]), pytest.raises(OSError, match="No space left"):
        reference_job(fuse).run(tmp_path, "run")
    fuse.arm()
    assert reference_job(fuse).run(tmp_path, "run")["totals"] == TOTALS
    assert fuse.seen == list(range(4, 10))


def test_an_older_attempt_that_wakes_is_fenced_off(tmp_path, fuse):
    job = reference_job(fuse)
    fuse.arm(4, action=lambda: job.run(tmp_path, "run"))
    with pytest.raises(FencedError):
        job.run(tmp_path, "run")
    assert open_run(tmp_path, "reference", "run")["totals"] == TOTALS


def test_sigterm_commits_the_batch_under_way_and_fails_the_task(tmp_path, fuse):
    def task(ctx):
        state = ctx.resume(total=0)
        for record in ctx.feed(numbers(6), workers=2):
            fuse(record["n"])
            state.total += record["n"]
        return state.total

    job, handler = one_task(task, commit_every=3600), signal.getsignal(signal.SIGTERM)
    fuse.arm(3, action=lambda: (kill_self(signal.SIGTERM), time.sleep(0.06)))
    with pytest.raises(termination.TerminatedError):
        job.run(tmp_path, "run")
    assert signal.getsignal(signal.SIGTERM) == handler
    assert job.run(tmp_path, "run")["result"] == 15
    assert fuse.seen == list(range(6))


def test_sigterm_ends_a_batch_that_does_not_finish(tmp_path, monkeypatch):
    def task(ctx):
        ctx.resume()
        for _ in ctx.feed(numbers(2), workers=0):
            kill_self(signal.SIGTERM)
            time.sleep(1000)

    monkeypatch.setattr(termination, "GRACE_SECONDS", 0.01)
    with pytest.raises(termination.TerminatedError):
        one_task(task).run(tmp_path)


def test_a_task_that_swallows_sigterm_is_no_success(tmp_path):
    def task():
        try:
            kill_self(signal.SIGTERM)
            time.sleep(1000)
        except BaseException:
            return "half done"

    with pytest.raises(termination.TerminatedError):
        one_task(task).run(tmp_path, "run")
    assert "result" not in open_run(tmp_path, "single", "run")


def test_sigterm_commits_a_pipe(tmp_path, fuse):
    def note(record):
        fuse(record["n"])
        return record

    job = Job("pipe", commit_every=3600)
    job.download.add("copy", numbers(40).map(note).write_jsonl(), workers=0)
    fuse.arm(20, action=lambda: (kill_self(signal.SIGTERM), time.sleep(0.06)))
    with pytest.raises(termination.TerminatedError):
        job.run(tmp_path, "run")
    fuse.arm()
    assert list(job.run(tmp_path, "run")["copy"]) == list(numbers(40))
    assert 10 < fuse.seen[0] <= 21


def intents_job(path, fuse, workers):
    labels = sorted({record["category"] for record in read_csv(path)})

    def featurize(record):
        fuse(record["text"])
        words = [zlib.crc32(word.encode()) % 512 for word in record["text"].lower().split()]
        return {"words": words, "label": labels.index(record["category"])}

    job = Job("intents", max_epochs=2, seed=7, commit_every=0)
    job.init.add(
        "corpus",
        read_csv(path).dedup(lambda row: row["text"].strip().lower()).map(featurize).write_parquet(),
        workers=workers,
    )

    @job.epoch.task(outputs=["model", "accuracy"])
    def train(ctx, corpus, model=None):
        state = ctx.resume(model=np.zeros((512, len(labels))) if model is None else model, right=0)
        feed = ctx.feed(read_parquet(corpus).shuffle().batch(256), workers=workers)
        for batch in feed:
            counts = np.array([np.bincount(words, minlength=512) for words in batch["words"]], dtype=float)
            scores = np.exp((counts * (np.random.rand(*counts.shape) > 0.1)) @ state.model)
            state.right += int((scores.argmax(1) == batch["label"]).sum())
            state.model -= (
                0.02 * counts.T @ (scores / scores.sum(1, keepdims=True) - np.eye(len(labels))[batch["label"]])
            )
            fuse((ctx.epoch, feed.index))
        return state.model, state.right / len(corpus)

    return job


def test_banking77_trains_to_the_same_model_with_and_without_kills(tmp_path, public_data, fuse):
    path = public_data / "banking77_train.csv"
    calm = intents_job(path, fuse, 0).run(tmp_path)
    assert len(calm["corpus"]) == 9999
    assert calm["accuracy"] > 0.4
    for workers, moment in [(0, fuse.seen[5000]), (2, (1, 17)), (1, (2, 1)), (3, (2, 30))]:
        fuse.arm(moment, action=kill_self)
        assert in_child(lambda w=workers: intents_job(path, fuse, w).run(tmp_path, "killed")) == -signal.SIGKILL
    fuse.arm()
    killed = intents_job(path, fuse, 2).run(tmp_path, "killed")
    assert fuse.seen == [(2, index) for index in range(30, 41)]
    assert killed["model"].tobytes() == calm["model"].tobytes()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torch_resumes_bit_for_bit_with_its_optimizer_scheduler_and_gradients(tmp_path, fuse, dtype):
    torch = pytest.importorskip("torch")

    def task(ctx, result=None):
        kind = getattr(torch, dtype)
        layers = torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1)
        model = torch.nn.Sequential(*layers).to(kind)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])
        kept = ctx.keep(optimizer=optimizer, model=model, scheduler=scheduler, steps=0)
        rows = torch.utils.data.TensorDataset(torch.arange(112.0).reshape(28, 4).to(kind) / 100)
        for (batch,) in ctx.feed(Loader(rows, batch_size=4, shuffle=True)):
            model(batch).square().mean().backward()
            kept.steps += 1
            fuse(kept.steps)
            if kept.steps % 3 == 0:  # gradients build up over three batches, also across the epochs' border
                optimizer.step()
                optimizer.zero_grad()
                scheduler.step()
        return model.state_dict(), optimizer.state_dict(), scheduler.get_last_lr()

    job = one_task(task, max_epochs=2)
    calm = job.run(tmp_path)["result"]
    fuse.arm(2, 5, 6, 8, 12, 14)
    with pytest.raises(Boom):
        job.run(tmp_path, "run")
    assert exact(run_until_done(job, tmp_path)["result"]) == exact(calm)
    assert fuse.seen == list(range(1, 15))
    assert calm[2] == [pytest.approx(0.0001)]
