"""How many units of a feed go to a worker together. That no record depends on it is tested with random pipes."""

import os
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_pipeplugin import from_dataset, read_parquet
from airflow_pipeplugin.data.engine import convoys
from airflow_pipeplugin.data.engine.convoys import Convoys
from airflow_pipeplugin.data.engine.work import Item, Result
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.workers.errors import WorkerDiedError
from tests.support.pipes import numbered


def lengths(monkeypatch, *, seconds=0.0001, nbytes=1000, kept=256):
    """Of the convoys of 2,000 units, each of which has this cost."""
    clock, found, leader = [0.0], [], Convoys(workers=2)
    monkeypatch.setattr(convoys, "monotonic", lambda: clock[0])
    for item in leader.of(Item((number, 0), family="one") for number in range(2000)):
        found.append(units := 1 + len(item.following))
        clock[0] += units * seconds
        leader.delivered(item, Result(None, 0, 0, units * kept, [], units * 256, False, False, None), units * nbytes)
    assert sum(found) == 2000
    return found


def test_cheap_units_go_together_once_they_have_shown_to_be_cheap(monkeypatch):
    found = lengths(monkeypatch)
    assert found[:16] == [1] * 16
    assert max(found) == convoys.MOST_UNITS


@pytest.mark.parametrize(
    "cost", [{"seconds": 0.01}, {"nbytes": 2 << 20}, {"kept": 0, "nbytes": 0}, {"kept": 1, "nbytes": 20_000}], ids=str
)
def test_units_go_alone_if_they_are_slow_or_large_or_may_turn_out_so(cost, monkeypatch):
    assert max(lengths(monkeypatch, **cost)) == 1


def test_a_convoy_stays_within_a_family(monkeypatch):
    monkeypatch.setattr(Convoys, "_length", lambda _: 3)
    items = Convoys(2).of(Item(family=family) for family in [1, 1, 1, 1, 2, 2, None, None])
    assert [len(item.following) for item in items] == [2, 0, 1, 0, 0]


def test_a_convoy_that_kills_its_workers_is_named_from_first_to_last(monkeypatch):
    monkeypatch.setattr(Convoys, "_length", lambda _: 4)
    pipe = from_dataset(numbered(512)).map(lambda record: os._exit(3) if record["n"] == 11 else record)
    with (
        closing(pipe.open(Setting(workers=1), None)) as stream,
        pytest.raises(WorkerDiedError, match=r"indices 0 to 3 through from_dataset, indices 12 to 15"),
    ):
        list(stream)


def test_leftovers_of_other_types_change_only_the_batch_that_they_are_in(tmp_path):
    pq.write_table(pa.table({"n": pa.array(range(3), pa.int64())}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"n": pa.array(range(41), pa.int32())}), tmp_path / "b.parquet")
    batches = list(read_parquet(tmp_path, chunk_bytes=100).batch(4))
    assert [batch["n"].dtype for batch in batches] == [np.int64] + [np.int32] * 10
