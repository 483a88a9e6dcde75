import gzip
import json
from collections import Counter

import pytest

from airflow_pipeplugin import from_items, mix, read_jsonl
from airflow_pipeplugin.data.block import RecordError
from airflow_pipeplugin.data.stream import Setting
from tests.support.pipes import feed, jsonl, numbered, numbers, setting_in, write, write_in_shards


def failing(*at, error=ValueError):
    def check(record):
        if record["n"] in at:
            raise error("bad luck")
        return record

    return check


@pytest.fixture(params=[40, 10_000], ids=["tiny chunks", "one chunk"])
def thirty(tmp_path, request):
    """Record n is on line n + 1."""
    return jsonl(tmp_path / "in.jsonl", numbered(30), chunk_bytes=request.param)


def lines(dataset):
    return [rejected.line for rejected in dataset.rejected]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "route",
    [
        lambda pipe: pipe.filter(lambda record: record["n"] % 3).flat_map(lambda record: [record] * 2).dedup("n"),
        lambda pipe: pipe.shuffle(),
        lambda pipe: pipe.dedup("n").shuffle(),
        lambda pipe: mix([pipe]),
    ],
    ids=["stages", "shuffle", "staged shuffle", "mix"],
)
def test_a_failing_function_gives_its_type_traceback_and_place(thirty, route, workers):
    with pytest.raises(ZeroDivisionError) as caught:
        feed(route(thirty).map(failing(20, error=ZeroDivisionError)), workers=[workers])
    assert str(caught.value).startswith("bad luck (in map(check) on ")
    assert str(caught.value).endswith("in.jsonl, line 21)")
    assert not workers or 'raise error("bad luck")' in "".join(caught.value.__notes__)


def test_an_error_that_words_its_own_message_gets_the_place_as_a_note(thirty):
    with pytest.raises(UnicodeDecodeError, match=r"in\.jsonl, line 1"):
        list(thirty.map(lambda record: b"\xff".decode()))


def test_a_feed_delivers_what_comes_before_a_failure_and_resumes_there(thirty):
    stream = thirty.map(failing(7)).open(Setting())
    assert numbers(next(stream) for _ in range(7)) == list(range(7))
    assert stream.has_next()
    with pytest.raises(ValueError, match="line 8"):
        next(stream)
    mended = thirty.map(failing()).open(Setting(), stream.state())
    assert numbers(mended) == list(range(7, 30))


@pytest.mark.parametrize("stage", ["map", "filter", "flat_map", "map_batches", "dedup"])
def test_stop_iteration_is_an_error(thirty, stage):
    with pytest.raises(RuntimeError, match=r"StopIteration.*line 1"):
        list(getattr(thirty, stage)(lambda _: next(iter([]))))


def test_rejected_records_are_listed_once_in_order_with_file_line_and_cause(tmp_path):
    pipe = jsonl(tmp_path / "in.jsonl", [*numbered(4), "{broken", "", *numbered(9)[4:]], chunk_bytes=40)
    pipe = pipe.skip_errors(3).map(failing(6)).filter(failing(1)).dedup("n").write_parquet()
    dataset = write(pipe, setting_in(tmp_path), stops=[1, 1, 1], workers=[2, 0])
    assert numbers(dataset) == [0, 2, 3, 4, 5, 7, 8]
    assert lines(dataset) == [2, 5, 9]
    first = dataset.rejected[0]
    assert (first.file, json.loads(first.record)) == (str(tmp_path / "in.jsonl"), {"n": 1})
    assert first.cause.startswith("ValueError: bad luck")


def test_no_function_runs_twice_because_of_a_failure(thirty):
    calls, check = Counter(), failing(3, 4, 29)
    list(thirty.map(lambda record: calls.update([record["n"]]) or check(record)).skip_errors(3))
    assert calls == Counter(range(30))


def test_a_failing_batch_loses_only_its_bad_records(thirty, tmp_path):
    pipe = thirty.map_batches(lambda batch: {"n": [n + 0 // (n - 12) for n in batch["n"]]}, size=8)
    with pytest.raises(ZeroDivisionError, match=r"the batch from .* to .*in\.jsonl"):
        list(pipe)
    dataset = write(pipe.skip_errors(1).write_jsonl(), setting_in(tmp_path))
    assert (len(dataset), lines(dataset)) == (29, [13])


@pytest.mark.parametrize(("enough", "too_low"), [(3, 2), (0.1, 0.09)])
@pytest.mark.parametrize(
    "run",
    [
        lambda pipe, setting: feed(pipe, stops=[5]),
        lambda pipe, setting: write(pipe.shuffle().write_jsonl(), setting, stops=[2]),
        lambda pipe, setting: write_in_shards(pipe.write_jsonl(), setting, 3),
    ],
    ids=["feed", "staged shuffle", "shards"],
)
def test_the_task_fails_only_past_the_limit(thirty, tmp_path, run, enough, too_low):
    pipe = thirty.map(failing(0, 1, 25)).dedup(lambda record: record["n"] % 2)
    assert len(run(pipe.skip_errors(enough), setting_in(tmp_path))) == 2
    with pytest.raises(RecordError, match=rf"skip_errors\({too_low}\)"):
        run(pipe.skip_errors(too_low), setting_in(tmp_path))


class ApiTimeoutError(Exception):
    pass


@pytest.mark.parametrize("error", [OSError, ConnectionError, TimeoutError, MemoryError, ApiTimeoutError])
def test_trouble_outside_the_record_is_never_skipped(thirty, error):
    with pytest.raises(error):
        list(thirty.map(failing(3, error=error)).skip_errors(10))


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("route", [lambda pipe: pipe, lambda pipe: mix([pipe])], ids=["alone", "mixed"])
def test_records_past_take_neither_fail_nor_count(tmp_path, route, workers):
    pipe = jsonl(tmp_path / "in.jsonl", [*numbered(6), "{broken", *numbered(30)], chunk_bytes=100)
    assert len(feed(route(pipe.filter(failing(5))).take(5), workers=[workers])) == 5
    skipping = route(pipe.filter(failing(1, 5))).take(4).skip_errors(1).write_jsonl()
    assert lines(write(skipping, setting_in(tmp_path), workers=[workers])) == [2]
    with pytest.raises(RecordError, match="line 7"):
        feed(route(pipe).take(7), workers=[workers])


def test_damage_past_take_does_not_matter(tmp_path):
    whole = gzip.compress("".join(f'{{"n": {n}}}\n' for n in range(200_000)).encode())
    (tmp_path / "cut.jsonl.gz").write_bytes(whole[:-20])
    assert len(feed(read_jsonl(tmp_path / "cut.jsonl.gz").take(3), workers=[2])) == 3


def test_an_input_of_a_mix_may_skip_errors_by_itself(thirty, tmp_path):
    lenient, strict = thirty.map(failing(4)).skip_errors(1), from_items(numbered(3))
    assert lines(write(mix([lenient, strict]).write_jsonl(), setting_in(tmp_path), stops=[1, 1])) == [5]
    with pytest.raises(ValueError, match="from_items, line 2"):
        list(mix([lenient, strict.map(failing(1))]))


def test_a_sink_takes_only_dicts(thirty, tmp_path):
    with pytest.raises(TypeError, match=r"must be a dict, not a int.*line 1\b"):
        write(thirty.map(lambda record: record["n"]).write_jsonl(), setting_in(tmp_path))


@pytest.mark.parametrize("shards", [0, 2])
def test_a_conflict_between_parts_names_the_line(thirty, tmp_path, shards):
    pipe = thirty.filter(lambda r: r["n"] % 2).dedup("n").map(lambda r: {"v": "text" if r["n"] > 14 else 1})
    with pytest.raises(ValueError, match=r"in\.jsonl, line 16\b"):
        (write_in_shards if shards else write)(pipe.write_parquet(), setting_in(tmp_path), *[shards] * bool(shards))


def test_a_conflict_in_a_mix_names_the_file_and_line(thirty, tmp_path):
    late = jsonl(tmp_path / "late.jsonl", [{"m": 1}] * 40 + [{"n": "text"}])
    with pytest.raises(ValueError, match=r"late\.jsonl, line 41"):
        write(mix([thirty, late], weights=[99, 1]).write_parquet(), setting_in(tmp_path), stops=[1, 1])


def test_every_record_of_a_long_mix_keeps_its_place(tmp_path):
    def source(name, files, lines, **options):
        (tmp_path / name).mkdir()
        for path in (tmp_path / name / f"{number}.jsonl" for number in range(files)):
            jsonl(path, [{"file": str(path), "line": line} for line in range(1, lines + 1)])
        return read_jsonl(tmp_path / name, **options)

    few, many = source("few", 2, 3000, chunk_bytes=20_000), source("many", 100, 20)
    inputs = [few.filter(lambda record: record["line"] % 3), mix([many, few.shuffle()])]
    pipe = mix(inputs).map(lambda record: {"x": 1 / (record["line"] % 7)}).skip_errors(0.5)
    rejected = write(pipe.write_jsonl(), setting_in(tmp_path), stops=[80]).rejected
    assert len(rejected) > 1500
    for each in rejected:
        assert json.loads(each.record) == {"file": each.file, "line": each.line}
