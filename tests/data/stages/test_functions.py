import os
import random
from collections import Counter

import numpy as np
import pyarrow.compute as pc
import pytest

from airflow_pipeplugin import Blob, Conn, from_items
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.state import connections
from tests.support.pipes import feed, jsonl, numbered, numbers, setting_in, write


class Tagger:
    def __init__(self, log, tag):
        with log.open("a") as file:
            file.write(f"{os.getpid()}\n")
        self.tag, self.weight = tag, random.random()

    def __call__(self, record):
        return {**record, "tag": self.tag, "weight": self.weight}


def test_a_class_is_built_once_in_each_worker_and_alike_in_all(tmp_path):
    pipe = from_items(numbered(40)).map(Tagger, args={"log": tmp_path / "built", "tag": Blob("tag")})
    records = feed(pipe, Setting(blobs={"tag": "x"}), workers=[2])
    assert list(Counter((tmp_path / "built").read_text().split()).values()) == [1, 1]
    assert len({(record["tag"], record["weight"]) for record in records}) == 1


def test_a_connection_is_looked_up_in_the_parent(monkeypatch):
    class Provider:
        def connection(self, conn_id):
            return conn_id, os.getpid()

    monkeypatch.setattr(connections, "provider", Provider)
    pipe = from_items(numbered(1)).map(lambda record, dbs: {"dbs": dbs}, args={"dbs": [Conn("db")]})
    assert feed(pipe, workers=[1]) == [{"dbs": [("db", os.getpid())]}]


def test_random_draws_follow_position_and_seed_but_not_workers_or_interruptions():
    pipe = from_items(numbered(600)).map(lambda record: {"a": random.random(), "b": np.random.rand()})
    calm = feed(pipe)
    assert len({record["a"] for record in calm} | {record["b"] for record in calm}) == 1200
    assert feed(pipe, stops=[3, 100, 1], workers=[2, 0, 3]) == calm
    assert feed(pipe, Setting(seed=1)) != calm


def test_iterating_leaves_the_callers_generators_alone():
    random.seed(1)
    expected = random.random()
    random.seed(1)
    list(from_items(numbered(9)).map(lambda record: {"a": random.random()}).shuffle().batch(2))
    assert random.random() == expected


def test_a_slow_function_on_a_small_file_gets_every_worker_and_small_chunks(tmp_path):
    pipe = jsonl(tmp_path / "in.jsonl", numbered(2000)).map_batches(
        lambda batch: {"pid": [os.getpid()], "size": [len(batch["n"])]}
    )
    calls = feed(pipe, workers=[3])
    assert len({call["pid"] for call in calls}) == 3
    assert max(call["size"] for call in calls) <= 20


def test_flat_map_takes_lists_and_generators():
    def twice(record):
        yield from (record, record)

    assert numbers(from_items(numbered(3)).flat_map(twice).flat_map(lambda r: [r] * r["n"])) == [1, 1, 2, 2, 2, 2]


def test_map_batches_fills_its_batches_although_chunks_are_smaller(tmp_path):
    pipe = jsonl(tmp_path / "in.jsonl", numbered(2000)).map_batches(lambda batch: {"n": [len(batch["n"])]}, size=64)
    sizes = numbers(pipe)
    assert (sum(sizes), max(sizes)) == (2000, 64)
    assert len(sizes) < 2 * 2000 / 64
    assert numbers(from_items(numbered(20)).map_batches(lambda batch: {"n": [len(batch["n"])]}, size=8)) == [8, 8, 4]


def test_map_batches_gives_lists_and_takes_arrays():
    def widen(batch):
        assert batch == {"a": [1, None], "b": [None, "x"]}
        return {"score": np.array([0.5, 1.5]), "vector": np.eye(2)}

    records = feed(from_items([{"a": 1}, {"b": "x"}]).map_batches(widen, size=2))
    assert records == [{"score": 0.5, "vector": [1, 0]}, {"score": 1.5, "vector": [0, 1]}]


def test_map_batches_gives_tables():
    pipe = from_items(numbered(6)).map_batches(lambda table: table.filter(pc.field("n") > 3), format="arrow", size=4)
    assert numbers(pipe) == [4, 5]


@pytest.mark.parametrize(
    ("stage", "fn", "message"),
    [
        ("map", lambda record: None, "returned None"),
        ("filter", lambda record: np.ones(2), "ambiguous"),
        ("flat_map", lambda record: record, "return a list of records"),
        ("map_batches", lambda batch: None, "return a dict of columns"),
        ("map_batches", lambda batch: {"a": "text"}, "a value for each record"),
        ("map_batches", lambda batch: {"a": [1], "b": []}, "different lengths"),
    ],
)
def test_a_wrong_result_is_explained(stage, fn, message):
    with pytest.raises((TypeError, ValueError), match=f"{message}.*from_items, line 1"):
        list(getattr(from_items(numbered(1)), stage)(fn))


def test_flat_map_may_yield_one_dict_again_and_again():
    def words(record):
        for record["word"] in "ab":
            yield record

    assert list(from_items([{}]).flat_map(words)) == [{"word": "a"}, {"word": "b"}]


def test_map_batches_keeps_numpy_times_and_may_yield_records():
    times = np.array(["2020-01-01"], "M8[ns]")
    dataset = from_items([{}]).map_batches(lambda _: {"at": times}).write_parquet().run()
    assert str(dataset.schema.field("at").type) == "timestamp[ns]"
    assert numbers(from_items(numbered(3)).map_batches(lambda batch: ({"n": n} for n in batch["n"]))) == [0, 1, 2]


def test_an_async_function_is_refused_since_its_result_would_always_be_true():
    class Judge:
        async def __call__(self, record):
            return False

    for judge in (Judge, Judge(), Judge().__call__):
        with pytest.raises(TypeError, match="cannot await"):
            from_items([]).filter(judge)


def test_a_blob_outside_a_job_is_explained():
    with pytest.raises(LookupError, match="'cut' has a value only in a job"):
        list(from_items([{}]).map(dict, args={"cut": Blob("cut")}))


def test_a_small_job_stages_no_file_for_each_of_its_tiny_chunks(tmp_path):
    pipe = from_items(numbered(1000)).map(dict).write_parquet(tmp_path / "out")
    assert numbers(write(pipe, setting_in(tmp_path), stops=[100])) == list(range(1000))
    assert not list(tmp_path.rglob("*.part"))
