import pickle
import random
import tracemalloc
from datetime import date

import numpy as np
import pytest

from airflow_pipeplugin import from_items, read_csv, read_text
from airflow_pipeplugin.data.stages import seen
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.state.incremental import IncrementalState
from tests.support.pipes import feed, numbered, numbers, setting_in, write


def test_dedup_keeps_the_first_record_and_tells_types_apart():
    keys = [1, "1", True, 1.0, b"1", None, [1], {"a": 1}, 10**30, "\ud800", date(2020, 1, 1)]
    records = [{"n": n, "key": key} for n, key in enumerate([*keys, *keys, np.int64(1), np.str_("1")])]
    assert numbers(from_items(records).dedup("key")) == list(range(len(keys)))


def test_a_key_is_a_field_several_fields_or_a_function():
    pipe = from_items([{"n": 0, "a": "x", "b": "yz"}, {"n": 1, "a": "xy", "b": "z"}, {"n": 2, "a": "x", "b": "yz"}])
    assert numbers(pipe.dedup(["a", "b"])) == [0, 1]
    assert numbers(pipe.map_batches(lambda table: table, format="arrow").dedup(["a", "b"])) == [0, 1]
    assert numbers(pipe.dedup(lambda record: record["a"] + record["b"])) == [0]


def test_a_missing_key_names_the_fields_and_the_place():
    with pytest.raises(KeyError, match=r"(?s)'text'.*line 2.*It has: n"):
        list(from_items([{"text": "a"}, {"n": 1}]).dedup("text"))


@pytest.mark.parametrize("workers", [1, 3])
def test_the_public_data_has_its_known_distinct_counts(public_data, workers):
    lines = read_text(public_data / "shakespeare.txt").filter(lambda record: record["text"].strip())
    assert len(feed(lines.dedup("text"), workers=[workers])) == 25_721
    intents = read_csv(public_data / "banking77_train.csv").dedup(lambda record: record["text"].strip().lower())
    assert len(feed(intents, workers=[workers])) == 9_999


def test_the_hash_set_is_exact_when_hashes_share_a_half(monkeypatch):
    monkeypatch.setattr(seen, "STRETCH", 7)
    rng, hashes, known = random.Random(0), seen.HashSet(), set()
    for _ in range(200):
        chunk = [rng.randrange(40).to_bytes(8) + rng.randrange(40).to_bytes(8) for _ in range(rng.randrange(30))]
        assert hashes.add(b"".join(chunk)).tolist() == [key not in known and not known.add(key) for key in chunk]


def test_dedup_takes_under_forty_bytes_a_key(tmp_path, monkeypatch):
    monkeypatch.setattr(seen, "PAGE_BYTES", 1 << 16)
    rng, decider = random.Random(0), seen.Seen(None, setting_in(tmp_path))
    decider.commit(decider.decide(rng.randbytes(1 << 16))[1])  # imports are not counted
    tracemalloc.start()
    for _ in range(150):
        decider.commit(decider.decide(rng.randbytes(16 * 2000))[1])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak / 300_000 < 32


def test_a_delta_holds_only_the_new_keys():
    rng, decider = random.Random(0), seen.Seen(None, Setting())
    old = rng.randbytes(16 * 10_000)
    decider.commit(decider.decide(old)[1])
    tracker = IncrementalState(decider.state())
    decider.commit(decider.decide(old + rng.randbytes(16 * 100))[1])
    assert 1600 < len(pickle.dumps(tracker.generate_delta(decider.state()))) < 2000


def test_dedup_resumes_from_staged_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(seen, "PAGE_BYTES", 100)
    pipe = from_items(numbered(40) * 2).dedup("n").write_jsonl()
    assert numbers(write(pipe, setting_in(tmp_path), stops=[25, 25])) == list(range(40))


def test_split_gives_each_key_one_share_whatever_the_order():
    records = numbered(2000)
    parts = {name: numbers(pipe) for name, pipe in from_items(records).split("n", train=0.9, val=0.1).items()}
    assert sorted(parts["train"] + parts["val"]) == list(range(2000))
    assert 150 < len(parts["val"]) < 250
    assert numbers(from_items(records[::-1]).split("n", val=0.1, train=0.9)["val"]) == parts["val"][::-1]
    assert parts["val"][:4] == [7, 9, 44, 45]  # a new release must not move records either


def test_a_share_may_be_empty():
    parts = from_items(numbered(50)).split("n", a=0, b=1, c=0)
    assert [len(list(pipe)) for pipe in parts.values()] == [0, 50, 0]


def test_a_share_that_is_split_again_keeps_the_proportions():
    half = from_items(numbered(2000)).split("n", a=0.5, b=0.5)["a"]
    for again in (half.split("n", a=0.5, b=0.5), from_items(list(half)).split("n", train=0.5, val=0.5)):
        assert all(400 < len(list(part)) < 600 for part in again.values())
