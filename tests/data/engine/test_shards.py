from collections import Counter

from airflow_pipeplugin import from_items
from airflow_pipeplugin.data.engine.shards import phases
from tests.support.pipes import numbered, numbers, setting_in, write_in_shards


def test_each_dedup_adds_two_phases():
    pipe = from_items([])
    assert phases(pipe) == [("freeze", False), ("write", True), ("publish", False)]
    names = [name for name, _ in phases(pipe.dedup("a").dedup("b"))]
    assert names == ["freeze", "hash", "decide", "hash_2", "decide_2", "write", "publish"]


def test_dedup_holds_across_256_shards_and_no_function_runs_twice(tmp_path):
    calls = Counter()
    pipe = from_items(numbered(200)).map(lambda r: calls.update([r["n"]]) or r).dedup(lambda r: r["n"] % 70)
    assert numbers(write_in_shards(pipe.write_jsonl(), setting_in(tmp_path), 256)) == list(range(70))
    assert calls == Counter(range(200))
