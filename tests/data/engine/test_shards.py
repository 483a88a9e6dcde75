import json
from collections import Counter

import pytest

from airflow_pipeplugin import from_items, read_jsonl
from airflow_pipeplugin.data.engine.phases import phases
from airflow_pipeplugin.data.sources.file import File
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


@pytest.fixture
def twice_deduplicated(tmp_path):
    """Line n + 1 of its file holds the number n. Some are dropped on each side of each dedup."""
    file = tmp_path / "in.jsonl"
    file.write_text("".join(json.dumps({"n": n, "pad": "x" * 1000}) + "\n" for n in range(2000)))
    pipe = read_jsonl(file, chunk_bytes=500_000).filter(lambda r: r["n"] % 5).dedup(lambda r: r["n"] // 2)
    return pipe.filter(lambda r: r["n"] % 3).dedup(lambda r: r["n"] // 4)


def test_shards_with_dedup_read_their_input_once(twice_deduplicated, tmp_path, monkeypatch):
    sizes, read = [], File.read
    monkeypatch.setattr(File, "read", lambda *args: sizes.append(len(data := read(*args))) or data)
    write_in_shards(twice_deduplicated.write_jsonl(), setting_in(tmp_path / "parts"), 4)
    assert 1 <= sum(sizes) / (tmp_path / "in.jsonl").stat().st_size < 1.2


def test_a_record_that_fails_after_dedup_across_shards_keeps_its_line(twice_deduplicated, tmp_path):
    pipe = twice_deduplicated.map(lambda r: {"n": 1 / (r["n"] % 7)}).skip_errors(1000).write_jsonl()
    rejected = write_in_shards(pipe, setting_in(tmp_path / "parts"), 4).rejected
    expected = [(str(tmp_path / "in.jsonl"), r["n"] + 1) for r in twice_deduplicated if r["n"] % 7 == 0]
    assert [(each.file, each.line) for each in rejected] == expected != []
