"""A slow function loses only a slice of its chunk."""

import random
from contextlib import closing
from itertools import count

import numpy as np
import pytest

from airflow_pipeplugin import Job, from_chunks, mix
from airflow_pipeplugin.data.engine import slices
from tests.support.pipes import jsonl, numbered, numbers, setting_in, write


class Slow:
    """Takes a quarter of a second a record, by the clock that the slices go by, and breaks down at chosen calls."""

    def __init__(self):
        self.calls, self.breaks = 0, ()

    def spend(self, record):
        self.calls += 1
        if self.calls in self.breaks:
            raise ConnectionError("down")
        record["draw"] = random.random() + np.random.random()
        if random.random() < 0.05 or record.get("n") == 7:
            raise ValueError("unlucky")
        return record


@pytest.fixture
def slow(monkeypatch):
    slow = Slow()
    monkeypatch.setattr(slices, "monotonic", lambda: slow.calls / 4)
    return slow


def failed_attempt(pipe, setting, state=None):
    with closing(pipe.open(setting, state)) as stream:
        with pytest.raises(ConnectionError):
            list(stream)
        return stream.state()


def last_attempt(pipe, setting, state):
    with closing(pipe.open(setting, state)) as stream:
        list(stream)
        return stream.publish()


ROUTES = {
    "map": lambda pipe, fn: pipe.map(fn),
    "filter": lambda pipe, fn: pipe.filter(lambda record: fn(record)["n"] % 3),
    "flat_map": lambda pipe, fn: pipe.flat_map(lambda record: [fn(record)] * (record["n"] % 3)),
    "map_batches": lambda pipe, fn: pipe.map_batches(lambda batch: [fn({"n": n}) for n in batch["n"]], size=2),
    "between scans": lambda pipe, fn: pipe.dedup("n").map(fn).dedup("n").take(150),
    "before a shuffle": lambda pipe, fn: pipe.map(fn).dedup("n").shuffle(),
    "in a mix": lambda pipe, fn: mix([pipe.map(fn), pipe]),
}


@pytest.mark.parametrize("route", ROUTES)
def test_retries_redo_about_a_second_and_change_no_record_draw_or_rejection(route, slow, tmp_path, monkeypatch):
    source = jsonl(tmp_path / "in.jsonl", numbered(200), chunk_bytes=1 << 20)
    pipe = ROUTES[route](source, lambda record: slow.spend(record)).skip_errors(99).write_jsonl()
    with monkeypatch.context() as patch:
        patch.setattr(slices.Slicer, "apply", lambda self, rows, key: self._stage.apply(rows, self._fn))
        whole = write(pipe, setting_in(tmp_path / "whole"))
    needed, slow.calls, slow.breaks = slow.calls, 0, (70, 150)
    setting = setting_in(tmp_path)
    sliced = last_attempt(pipe, setting, failed_attempt(pipe, setting, failed_attempt(pipe, setting)))
    assert (list(sliced), sliced.rejected) == (list(whole), whole.rejected)
    assert whole.rejected
    assert slow.calls <= needed + 2 * 6


def test_slices_are_not_used_on_other_records(slow, tmp_path):
    rows = numbered(100)
    pipe = from_chunks(lambda: [0], lambda _: rows).map(lambda r: slow.spend({}) and r).skip_errors(99).write_jsonl()
    slow.breaks = (70,)
    state = failed_attempt(pipe, setting_in(tmp_path))
    rows.reverse()  # as a query with no order may
    assert list(last_attempt(pipe, setting_in(tmp_path), state)) == list(pipe)


def test_slices_are_not_used_after_a_start_over_or_when_damaged(slow, tmp_path):
    source = jsonl(tmp_path / "in.jsonl", numbered(100), chunk_bytes=1 << 20).skip_errors(99)
    old, new = (source.map(lambda r, tag=tag: {**slow.spend(r), "tag": tag}).write_jsonl() for tag in "ab")
    slow.breaks = (70, 100)
    failed_attempt(old, setting_in(tmp_path))
    state = failed_attempt(new, setting_in(tmp_path))
    for path in sorted((tmp_path / "parts").glob(state["flow"]["token"] + "*"))[::2]:
        path.write_bytes(path.read_bytes()[:-9])
    assert list(last_attempt(new, setting_in(tmp_path), state)) == list(new)


def test_records_that_cannot_be_stored_are_worked_on_all_the_same(slow, tmp_path, caplog):
    source = jsonl(tmp_path / "in.jsonl", numbered(100), chunk_bytes=1 << 20).skip_errors(99)
    pipe = source.map(lambda r: {**slow.spend(r), "it": count(r["n"])}).map(lambda r: {"n": next(r["it"])})
    assert numbers(write(pipe.write_jsonl(), setting_in(tmp_path))) == numbers(pipe)
    assert caplog.text.count("a retry must redo its whole chunk") == 1


def test_only_the_slices_of_the_latest_chunks_take_room(slow, tmp_path):
    pipe = jsonl(tmp_path / "in.jsonl", numbered(900), chunk_bytes=500).map(slow.spend).skip_errors(99)
    write(pipe.write_jsonl(), setting_in(tmp_path))
    chunks = {path.name.split(".")[1] for path in (tmp_path / "parts").glob("*.slice")}
    assert 0 < len(chunks) <= slices.CHUNKS_KEPT


def test_a_finished_task_leaves_no_slice(slow, tmp_path):
    job = Job("slow")
    pipe = jsonl(tmp_path / "in.jsonl", numbered(100), chunk_bytes=1 << 20).map(slow.spend).skip_errors(99)
    job.init.add("out", pipe.write_jsonl(), version="1")
    assert len(job.run(workspace=tmp_path)["out"]) > 80
    assert not list(tmp_path.rglob("*.slice"))
