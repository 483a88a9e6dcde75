"""A local run holds a task's values only while the task runs. The collector counts objects, and so comes too late."""

import gc
import math
import weakref
from contextlib import suppress

import numpy as np
import pytest

from airflow_pipeplugin import Blob, Job, Loader, collector, from_items, mix
from airflow_pipeplugin.runtime.blobs import Blobs

RECORDS = [{"id": number} for number in range(20)]


def tag(record, weights):
    return record


def pipe():
    return from_items(RECORDS).map(tag, args={"weights": Blob("weights")})


class Rows:
    def __init__(self, weights):
        self.weights = weights

    def __iter__(self):
        return iter(self.weights)


SOURCES = [
    lambda _: pipe(),
    lambda _: mix([pipe(), pipe()]).shuffle().batch(3),
    Loader,
    lambda weights: Loader(Rows(weights)),
]


@pytest.fixture
def made(monkeypatch):
    """Weak references to the arrays that were loaded, to which a test adds those that it makes."""
    references, load = [], Blobs.load

    def watched(blobs, version, **options):
        value = load(blobs, version, **options)
        references.extend([weakref.ref(value)] if isinstance(value, np.ndarray) else [])
        return value

    monkeypatch.setattr(Blobs, "load", watched)
    thresholds = gc.get_threshold()
    gc.set_threshold(0)  # it never starts by itself
    monkeypatch.setattr(collector, "FIRST_SECONDS", math.inf)
    yield references
    gc.set_threshold(*thresholds)


@pytest.fixture
def job(made):
    job = Job("memory", max_epochs=2, commit_every=0)
    job.init.task(name="weights")(lambda: np.zeros(3))
    job.exit.task(name="alive", version="1")(lambda: sum(reference() is not None for reference in made))
    return job


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("ending", ["whole", "break", "next", "retry"])
def test_a_function_task_lets_go_of_its_inputs_state_and_outputs(source, workers, ending, job, made, tmp_path):
    @job.epoch.task(outputs=["weights"], version="1")
    def step(ctx, weights):
        state, kept = ctx.resume(total=np.zeros(3)), ctx.keep(moment=np.zeros(3))
        result = weights + 1
        made.extend(map(weakref.ref, [state.total, kept.moment, result]))
        feed = ctx.feed(source(weights), workers=workers)
        if ending == "next":
            batches = iter(feed)
            next(batches)
            return result
        for _ in feed:
            if ending == "break":
                break
            if ending == "retry" and (ctx.epoch, ctx.attempt, feed.index) == (1, 1, 3):
                raise InterruptedError
        return result

    if ending == "retry":
        with pytest.raises(InterruptedError):
            job.run(workspace=tmp_path, run_id="one")
        made.clear()
    assert job.run(workspace=tmp_path, run_id="one")["alive"] == 0
    assert len(made) >= 8


@pytest.mark.parametrize(("workers", "shards"), [(0, 1), (1, 1), (1, 2)])
@pytest.mark.parametrize("source", [pipe, lambda: pipe().dedup("id")])
def test_a_pipe_task_lets_go_of_its_inputs(source, workers, shards, job, made, tmp_path):
    job.epoch.add("records", source().write_jsonl(), workers=workers, shards=shards)
    assert job.run(workspace=tmp_path)["alive"] == 0
    assert len(made) >= 2


def test_what_a_caught_error_holds_is_swept_up_before_a_later_task(job, made, tmp_path, monkeypatch):
    monkeypatch.setattr(collector, "FIRST_SECONDS", 0)
    monkeypatch.setattr(collector, "PATIENCE", 0)

    @job.epoch.task
    def step(weights):
        with suppress(ZeroDivisionError):
            list(Loader(weights, collate_fn=lambda _: 1 / 0))

    assert job.run(workspace=tmp_path)["alive"] == 0
    assert len(made) == 2
