import itertools
import random
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_pipeplugin import from_dataset, from_items, read_parquet
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.state import codec
from tests.support.pipes import feed, jsonl, numbered, numbers


def test_a_batch_has_arrays_for_numbers_and_equal_shapes_and_lists_for_the_rest():
    records = [
        {"n": 1, "x": np.ones(2, "f4"), "ids": [1, 2], "text": "a", "ragged": np.ones(1), "gap": 1, "big": 2**53 + 1},
        {"n": 2, "x": np.ones(2, "f4"), "ids": [3, 4], "text": "b", "ragged": np.ones(2), "big": 0.5},
    ]
    (batch,) = from_items(records).batch(2)
    arrays = {name: (value.shape, value.dtype) for name, value in batch.items() if isinstance(value, np.ndarray)}
    assert arrays == {"n": ((2,), "i8"), "x": ((2, 2), "f4"), "ids": ((2, 2), "i8")}
    assert (batch["text"], batch["gap"], batch["big"]) == (["a", "b"], [1, None], [2**53 + 1, 0.5])


def test_batches_of_parquet_keep_their_dtypes_and_can_be_written_to(tmp_path):
    columns = {
        "x": pa.array([[n, n] for n in range(7)], pa.list_(pa.float32())),
        "flag": [True] * 7,
        "ragged": [[1] * n for n in range(7)],
        "gap": [None, *range(6)],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=2)
    first, second, _ = read_parquet(tmp_path / "a.parquet").batch(3)
    second["x"] += 1
    assert (second["x"].dtype, second["x"].tolist()) == ("f4", [[4, 4], [5, 5], [6, 6]])
    assert (first["flag"].dtype, first["ragged"], first["gap"]) == (bool, [[], [1], [1, 1]], [None, 0, 1])


def test_the_last_batch_is_short_or_dropped():
    pipe = from_items(numbered(7))
    assert numbers(feed(pipe.batch(3))) == [[0, 1, 2], [3, 4, 5], [6]]
    assert numbers(feed(pipe.batch(3, drop_last=True))) == [[0, 1, 2], [3, 4, 5]]


class Traveller(int):
    journeys = 0

    def __reduce__(self):
        Traveller.journeys += 1
        return int, (int(self),)


@pytest.mark.parametrize(("size", "travelling"), [(2, 0), (10, 0), (4, 10), (25, 70)])
def test_only_records_that_wait_for_a_later_chunk_are_sent_on(tmp_path, size, travelling):
    Traveller.journeys = 0
    records = jsonl(tmp_path / "a.jsonl", [{"n": n} for n in range(100, 200)], chunk_bytes=110)
    batches = records.map(lambda record: Traveller(record["n"])).batch(size, collate=list)
    assert list(batches) == [list(range(start, start + size)) for start in range(100, 200, size)]
    assert Traveller.journeys == travelling


def test_progress_counts_records_and_not_batches():
    stream = from_items(numbered(1000)).batch(64).open(Setting())
    next(stream)
    assert 64 <= stream.progress().records < 70
    list(stream)
    assert (stream.progress().records, stream.progress().fraction) == (1000, 1)


def test_progress_moves_within_a_chunk(tmp_path):
    stream = jsonl(tmp_path / "a.jsonl", numbered(100), chunk_bytes=10_000).batch(10).open(Setting())
    next(stream)
    assert stream.progress().fraction == 0.1


def test_a_collate_function_may_change_its_records(tmp_path):
    pipe = jsonl(tmp_path / "a.jsonl", numbered(30), chunk_bytes=100)
    pipe = pipe.batch(4, collate=lambda records: [record.pop("n") for record in records])
    assert feed(pipe, stops=[1] * 7) == [list(range(30))[start : start + 4] for start in range(0, 30, 4)]


def test_pack_loses_only_the_last_partial_sequence():
    documents = [[0], [], np.arange(1, 9), (9, 10)]
    packed = from_items([{"ids": ids, "other": 1} for ids in documents]).pack("ids", 3)
    assert list(packed) == [{"ids": [0, 1, 2]}, {"ids": [3, 4, 5]}, {"ids": [6, 7, 8]}]
    assert next(iter(packed.batch(3)))["ids"].shape == (3, 3)


def test_pack_refuses_text():
    with pytest.raises(TypeError, match="pack needs a list"):
        list(from_items([{"ids": "abc"}]).pack("ids", 2))


@pytest.mark.parametrize("workers", [0, 2])
def test_take_ends_an_endless_source(workers):
    class Endless:
        def __iter__(self):
            return ({"n": n} for n in itertools.count())

    pipe = from_dataset(Endless()).filter(lambda record: record["n"] % 2).take(5).batch(2)
    assert numbers(feed(pipe, workers=[workers])) == [[1, 3], [5, 7], [9]]


def test_a_map_before_take_runs_only_on_what_is_taken():
    calls = []
    assert len(list(from_items(numbered(5000)).map(lambda record: calls.append(1) or record).take(3))) == 3
    assert len(calls) == 3


@pytest.mark.parametrize("workers", [0, 2])
def test_every_position_resumes_and_looking_ahead_changes_no_state(tmp_path, workers):
    records = [{"n": n % 17, "ids": [n] * (n % 4)} for n in range(40)]
    pipe = jsonl(tmp_path / "a.jsonl", records, chunk_bytes=150).dedup("n").pack("ids", 2).take(11).batch(2)
    expected = feed(pipe)
    with closing(pipe.open(Setting(workers=workers))) as stream:
        for position in range(len(expected) + 1):
            saved = codec.encode(stream.state())
            assert stream.has_next() == (position < len(expected))
            assert codec.encode(stream.state()) == saved
            assert len(list(pipe.open(Setting(), codec.decode(saved)))) == len(expected) - position
            assert feed(pipe, stops=[position]) == expected
            next(stream, None)


def test_leftovers_of_other_types_change_only_the_batch_that_they_are_in(tmp_path):
    pq.write_table(pa.table({"n": pa.array(range(3), pa.int64())}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"n": pa.array(range(41), pa.int32())}), tmp_path / "b.parquet")
    batches = list(read_parquet(tmp_path, chunk_bytes=100).batch(4))
    assert [batch["n"].dtype for batch in batches] == [np.int64] + [np.int32] * 10


def test_what_a_collate_function_draws_depends_on_neither_workers_nor_stops():
    def drawing(records):
        return [numbers(records), random.random(), np.random.random()]

    pipe = from_items(numbered(900)).filter(lambda _: random.random() < 0.9).batch(7, collate=drawing)
    batches = feed(pipe)
    assert len({draw for _, *draws in batches for draw in draws}) == 2 * len(batches)
    assert feed(pipe, workers=[2]) == feed(pipe, stops=[20, 33], workers=[1, 0, 3]) == batches


class DrawnTokens:
    def tolist(self):
        return [random.randrange(1000) for _ in range(3)]


def test_what_a_value_draws_after_a_scan_does_not_depend_on_workers():
    pipe = from_items(numbered(30)).map(lambda _: {"ids": DrawnTokens()}).take(20).pack("ids", 2)
    assert feed(pipe) == feed(pipe, workers=[2])
