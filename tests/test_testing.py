import itertools

import pytest

from airflow_pipeplugin import Loader
from airflow_pipeplugin.testing import assert_resumable
from tests.support.jobs import numbers, one_task, reference_job


def test_sound_jobs_pipes_and_loaders_pass(tmp_path):
    assert_resumable(reference_job(), points=3)
    assert_resumable(numbers(12).shuffle().batch(5), points=3)
    assert_resumable(Loader(list(range(6)), batch_size=2, shuffle=True), points=3)
    assert_resumable(numbers(6).dedup("n").write_parquet(tmp_path / "real output"), points=3)
    assert not (tmp_path / "real output").exists()


def test_state_that_is_not_declared_is_found():
    def add_up(context):  # where the analyzer does not look
        sums = {"n": 0}
        for record in context.feed(numbers(6), workers=0):
            sums["n"] += record["n"]
        return sums["n"]

    def task(ctx):
        ctx.resume()
        return add_up(ctx)

    with pytest.raises(AssertionError, match=r"interruption in epoch.result \(epoch 1\).* is \d+ instead of 15"):
        assert_resumable(one_task(task))


def test_a_stage_that_counts_on_its_own_is_found():
    counter = itertools.count()
    with pytest.raises(AssertionError, match=r"records\[\d+\]\['id'\] is"):
        assert_resumable(numbers(6).map(lambda record: {"id": next(counter)}))


def test_anything_else_is_refused():
    with pytest.raises(TypeError, match="takes a job, a pipe or a Loader, not list"):
        assert_resumable([])
