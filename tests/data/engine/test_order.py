"""Shuffles and mixes."""

import gzip
import pickle
import shutil
import tempfile
from collections import Counter
from contextlib import closing
from itertools import count, islice
from multiprocessing import active_children
from operator import itemgetter
from statistics import mean

import numpy as np
import pytest
import torch

from airflow_pipeplugin import from_chunks, from_dataset, from_items, mix, read_csv, read_jsonl
from airflow_pipeplugin.data.engine import layout
from airflow_pipeplugin.data.engine.bales import Sealed
from airflow_pipeplugin.data.stream import InputChangedError, Setting
from tests.support.pipes import feed, jsonl, numbered, numbers, plain, setting_in, write

SORTED = [{"n": n, "label": n // 50} for n in range(1000)]


def compressed(folder):
    jsonl(folder / "a.jsonl", SORTED)
    (folder / "a.jsonl.gz").write_bytes(gzip.compress((folder / "a.jsonl").read_bytes()))
    return read_jsonl(folder / "a.jsonl.gz")


@pytest.mark.parametrize(
    "source",
    [
        lambda folder: jsonl(folder / "a.jsonl", SORTED),
        lambda folder: jsonl(folder / "a.jsonl", SORTED, chunk_bytes=30),
        lambda folder: jsonl(folder / "a.jsonl", SORTED, chunk_bytes=1 << 20),
        compressed,
        lambda folder: from_dataset(SORTED),
        lambda folder: from_chunks(lambda: range(20), lambda label: SORTED[label * 50 : label * 50 + 50]),
        lambda folder: from_items(numbered(20)).flat_map(lambda r: SORTED[r["n"] * 50 : r["n"] * 50 + 50]),
    ],
    ids=["file", "tiny chunks", "one chunk", "gzip", "dataset", "own chunks", "flat_map"],
)
def test_shuffle_mixes_sorted_input_and_gives_each_record_once_in_a_new_order(source, tmp_path):
    pipe = source(tmp_path).shuffle().batch(40)
    batches = feed(pipe)
    assert sorted(n for batch in batches for n in batch["n"]) == list(range(1000))
    assert mean(len(set(batch["label"])) for batch in batches) > 16  # a perfect shuffle gives 17.5
    assert feed(pipe, Setting(seed=1)) != batches


class Counting:
    """An iterable dataset with no length."""

    def __init__(self, end=None):
        self.end = end

    def __iter__(self):
        return ({"n": n} for n in islice(count(), self.end))


@pytest.mark.parametrize("route", [lambda pipe: pipe, lambda pipe: mix([pipe.dedup("n")])], ids=["alone", "mixed"])
def test_an_endless_dataset_is_shuffled_a_window_at_a_time(route):
    pipe = route(from_dataset(Counting())).shuffle(window=300).take(700)
    records = feed(pipe)
    assert len(set(numbers(records))) == 700
    assert 250 < max(numbers(records[:30])) < 330
    assert feed(pipe, stops=[10, 200, 95, 200], workers=[2, 0]) == records


@pytest.mark.parametrize("end", [0, 40, 45])
def test_a_dataset_of_unknown_length_is_shuffled_to_its_end(end, tmp_path):
    pipe = from_dataset(Counting(end)).flat_map(lambda r: [r] * (1 + 0 // (r["n"] - 7))).shuffle(window=20)
    dataset = write(pipe.skip_errors(1).write_jsonl(), setting_in(tmp_path), stops=[1, 1, 1])
    assert sorted(numbers(dataset)) == [n for n in range(end) if n != 7]
    assert [rejected.line for rejected in dataset.rejected] == [8] * bool(end)


def test_a_window_bounds_how_many_places_are_mixed_at_a_time(tmp_path):
    first = next(iter(jsonl(tmp_path / "a.jsonl", numbered(20_000), chunk_bytes=1000).shuffle(window=2000).batch(500)))
    assert 20 < len({n // 80 for n in first["n"]}) < 60


def test_shuffle_mixes_the_public_intents(public_data):
    batches = read_csv(public_data / "banking77_train.csv").shuffle().batch(64, drop_last=True)
    assert mean(len(set(batch["category"])) for batch in batches) > 39  # a perfect shuffle gives 42


def test_shuffle_does_not_change_what_an_earlier_dedup_or_take_keeps():
    pipe = from_items(SORTED)
    assert sorted(numbers(pipe.dedup("label").shuffle())) == list(range(0, 1000, 50))
    assert sorted(numbers(pipe.take(30).shuffle())) == list(range(30))


def test_a_shuffle_of_many_windows_depends_on_neither_workers_nor_stops(tmp_path):
    lines = ["oops" if n % 1000 == 7 else {"n": n} for n in range(20_000)]
    pipe = jsonl(tmp_path / "a.jsonl", lines, chunk_bytes=100).shuffle().batch(7).skip_errors(20)
    rejected = []
    batches = feed(pipe, Setting(on_rejected=rejected.extend))
    assert sorted(n for batch in batches for n in batch["n"]) == [n for n in range(20_000) if n % 1000 != 7]
    assert sorted(each.line for each in rejected) == list(range(8, 20_000, 1000))
    assert feed(pipe, stops=[900, 1, 1100], workers=[2, 3]) == batches


def test_a_position_is_not_used_with_other_units_of_work(tmp_path, monkeypatch):
    pipe = jsonl(tmp_path / "a.jsonl", SORTED, chunk_bytes=100).shuffle()
    stream = pipe.open(Setting())
    next(stream)
    monkeypatch.setattr(layout, "ENOUGH_UNITS", 2)
    with pytest.raises(InputChangedError, match="other units of work"):
        pipe.open(Setting(), stream.state())


def test_the_state_of_a_shuffle_is_a_position(tmp_path):
    stream = jsonl(tmp_path / "a.jsonl", SORTED).shuffle().open(Setting())
    next(stream)
    assert len(repr(stream.state()["flow"])) < 200


def test_a_staged_shuffle_resumes_without_calling_earlier_functions_again(tmp_path):
    calls = []
    pipe = from_items(numbered(60)).flat_map(lambda record: calls.append(record["n"]) or [record]).shuffle()
    records = feed(pipe, setting_in(tmp_path), stops=[5, 20])
    assert calls == list(range(60))
    calls.clear()
    assert list(write(pipe.write_jsonl(), setting_in(tmp_path), stops=[20, 60])) == records
    assert len(calls) == 61  # one record was in flight


def test_a_shuffle_whose_staged_records_are_gone_stages_them_again(tmp_path):
    pipe = from_items(numbered(60)).dedup("n").shuffle()
    stream = pipe.open(setting_in(tmp_path))
    first = [next(stream) for _ in range(10)]
    shutil.rmtree(tmp_path / "parts")
    assert first + list(pipe.open(setting_in(tmp_path), stream.state())) == list(pipe)


def test_iterating_leaves_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for _ in from_items(numbered(9)).dedup("n").shuffle():
        assert list(tmp_path.iterdir())
        break
    assert not list(tmp_path.iterdir())


def tagged(tag, total):
    return from_items(numbered(total)).map(lambda record: {**record, "tag": tag})


def test_mix_draws_by_weight_and_gives_each_record_once_in_its_inputs_order():
    pipe = mix([tagged("a", 2000), tagged("b", 1000), tagged("never", 5)], weights=[3, 1, 0])
    records = feed(pipe, stops=[700], workers=[2, 0])
    assert 700 < Counter(record["tag"] for record in records[:1000])["a"] < 800
    for tag, total in [("a", 2000), ("b", 1000), ("never", 0)]:
        assert numbers(record for record in records if record["tag"] == tag) == list(range(total))


@pytest.mark.parametrize("until", ["all", "first"])
def test_a_long_mix_has_one_order_however_many_turns_make_a_chunk(until, tmp_path):
    pipe = mix([tagged("a", 30_000), tagged("b", 9000)], weights=[3, 1], until=until)
    records = feed(pipe.map(dict))  # in a feed, a function gets one turn at a time
    assert feed(pipe, stops=[5000, 20_001, 1], workers=[2, 0]) == records
    assert list(write(pipe.write_jsonl(), setting_in(tmp_path), stops=[70, 30, 1])) == records


@pytest.mark.parametrize(
    ("first", "value", "several"),
    [
        ("short", "short", True),
        ("short", [[1, 2]], True),
        ("short", np.zeros(3), True),
        ("", "x" * 20_000, False),
        ("", [[0] * 3000], False),
        ("", np.zeros(3000), False),
        ("", 1j, False),
        ("", (0, "x" * 20_000), False),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_only_short_records_are_mixed_several_turns_to_a_chunk(first, value, several, tmp_path):
    def size(columns):
        return {"size": [len(columns["value"])]}

    pipe = mix([from_chunks(lambda: range(40), lambda _: [{"value": first}] + [{"value": value}] * 499)]).map_batches(
        size
    )
    sizes = [record["size"] for record in write(pipe.write_jsonl(), setting_in(tmp_path))]
    assert sum(sizes) == 20_000
    assert (max(sizes) > 250) == several


def test_the_inputs_of_a_mix_are_shuffled_apart():
    records = list(mix([tagged("a", 50).shuffle(), tagged("b", 50).shuffle()]))
    assert numbers(r for r in records if r["tag"] == "a") != numbers(r for r in records if r["tag"] == "b")


def test_a_changed_input_of_a_mix_is_not_resumed(tmp_path):
    pipe = mix([jsonl(tmp_path / "a.jsonl", numbered(30)), tagged("b", 5)])
    stream = pipe.open(Setting())
    next(stream)
    jsonl(tmp_path / "a.jsonl", numbered(31))
    with pytest.raises(InputChangedError, match=r"a\.jsonl"):
        pipe.open(Setting(), stream.state())


def test_a_mix_may_end_with_its_first_input_and_then_keeps_its_proportions_throughout(tmp_path):
    pipe = mix([tagged("a", 5000), tagged("b", 300)], weights=[3, 1], until="first")
    records = feed(pipe)
    counts = Counter(record["tag"] for record in records)
    assert counts["b"] == 300
    assert 750 < counts["a"] < 1050
    assert feed(pipe, stops=[500, len(records) - 501, 1], workers=[2, 0]) == records
    assert list(write(pipe.write_jsonl(), setting_in(tmp_path), stops=[3, 40])) == records
    with pytest.raises(ValueError, match="later runs would skip"):
        mix([read_jsonl("a", only_new=True), pipe], until="first")


def many_compressed(folder):
    for start in range(0, 1000, 20):
        jsonl(folder / "a.jsonl", SORTED[start : start + 20])
        (folder / f"{start:04}.jsonl.gz").write_bytes(gzip.compress((folder / "a.jsonl").read_bytes()))
    return read_jsonl(folder / "*.gz")


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    "source",
    [
        lambda folder: jsonl(folder / "a.jsonl", SORTED),
        compressed,
        many_compressed,
        lambda folder: from_items(SORTED),
        lambda folder: from_dataset(SORTED),
        lambda folder: from_dataset(Counting(1000)),
        lambda folder: mix([from_items(SORTED[:100]), from_items(SORTED[100:])]),
    ],
    ids=["file", "gzip", "many gzips", "items", "indexed", "iterable", "mix"],
)
def test_nearly_all_calls_of_map_batches_are_full(source, shuffled, tmp_path):
    pipe = source(tmp_path).shuffle() if shuffled else source(tmp_path)
    pipe = pipe.map_batches(lambda batch: {"n": [len(batch["n"])]}, size=32)
    sizes = numbers(write(pipe.write_jsonl(), setting_in(tmp_path), stops=[2]))
    assert (sum(sizes), max(sizes)) == (1000, 32)
    assert sum(size < 32 for size in sizes) <= 4


@pytest.mark.parametrize("count", [1, 6, 7, 250, 1200])
def test_a_mix_reports_just_the_rejections_before_its_last_record(count, tmp_path):
    source = jsonl(tmp_path / "a.jsonl", [{"n": n} if n % 7 else "bad" for n in range(1, 2001)], chunk_bytes=9000)
    pipe = mix([source, from_items([{"n": 0}] * 2000)]).take(count).skip_errors(0.5).write_jsonl()
    dataset = write(pipe, setting_in(tmp_path), stops=[1, 20, 3], workers=[2, 0])
    assert len(dataset) == count
    assert [each.line for each in dataset.rejected] == list(range(7, max(numbers(dataset)), 7))


def test_a_mix_carries_records_of_every_size():
    def sized(record):
        return {**record, "x": np.full([1, 300, 40_000][record["n"] % 3], record["n"])}

    pipe = mix([from_chunks(lambda: [0], lambda _: numbered(60)).map(sized)] * 2).map(dict)
    records = feed(pipe, stops=[33], workers=[2])
    assert records == feed(pipe)
    assert sorted(records, key=itemgetter("n"))[::2] == [plain(sized(record)) for record in numbered(60)]


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_mix_sends_a_row_of_a_tensor_without_the_rest_of_it(requires_grad):
    rows = torch.arange(40_000.0, requires_grad=requires_grad).reshape(-1, 4)
    assert len(sent := pickle.dumps(Sealed(([{"x": None}, {"x": rows[1]}], ["rows"], range(2))))) < 1000
    assert pickle.loads(sent).open().data[1]["x"].tolist() == [4, 5, 6, 7]


def siblings(record, size=0):
    shared = []
    return [{"n": record["n"], "marks": shared, "padding": bytes(size)} for _ in range(150)]


NO_MARKS = []


def with_marks(record):
    return {**record, "marks": NO_MARKS}


def marked(record):
    record["marks"].append(record["n"])
    return {"n": record["n"], "marks": len(record["marks"])}


@pytest.mark.parametrize(
    "pipe",
    [
        mix([from_items(numbered(6)).flat_map(siblings)] * 2),
        mix([from_items(numbered(2)).flat_map(siblings, args={"size": 40_000})] * 2),
        mix([mix([from_items(numbered(3)).flat_map(siblings)] * 2), from_items(numbered(3)).flat_map(siblings)]),
        from_dataset(Counting(8)).flat_map(siblings).shuffle(),
        mix([from_items(numbered(200)).map(with_marks)] * 2),
        from_dataset(Counting(400)).map(with_marks).flat_map(lambda record: [record]).shuffle(),
    ],
    ids=["mix", "mix of large records", "mix of a mix", "rolling shuffle", "mix of a constant", "shuffled constant"],
)
def test_a_change_to_a_list_that_records_share_depends_on_neither_workers_nor_stops(pipe):
    pipe = pipe.map(marked)
    assert feed(pipe) == feed(pipe, workers=[2]) == feed(pipe, stops=[290, 20], workers=[0, 1])


def test_a_mix_shuffles_only_a_large_input_in_a_worker_and_gets_the_same_records(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "WINDOW_BYTES", 10_000)
    large, small = jsonl(tmp_path / "large.jsonl", SORTED), jsonl(tmp_path / "small.jsonl", SORTED[:50])
    pipe = mix([large.shuffle(), small.shuffle(), large])
    with closing(pipe.open(Setting(workers=2))) as stream:
        next(stream)
        assert len(active_children()) == 2 + 1
    assert feed(pipe) == feed(pipe, stops=[700], workers=[2])


def test_a_record_of_a_mix_that_cannot_be_pickled_is_refused_with_no_workers_too():
    with pytest.raises(TypeError, match=r"(?s)from_items, items 1 to 1.*Keep to values that can be pickled"):
        feed(mix([from_items(numbered(3)).map(lambda record: {"numbers": (n for n in record)})] * 2))
