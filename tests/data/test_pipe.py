import os
import subprocess
import sys

import pytest

from airflow_pipeplugin import Blob, Conn, from_items, mix, read_csv, read_jsonl
from tests.support.pipes import numbered, numbers

ITEMS = from_items(numbered(10))


def test_a_pipe_is_immutable_and_can_be_iterated_again():
    short = ITEMS.take(3)
    assert numbers(short) == numbers(short) == [0, 1, 2]
    assert numbers(ITEMS) == list(range(10))


def test_calls_give_back_what_was_written():
    pipe = read_jsonl("a.jsonl").map(dict, args={"x": 1}).batch(4, drop_last=True).skip_errors(3).write_parquet("out")
    assert pipe.calls() == [
        ("read_jsonl", ("a.jsonl",), {}),
        ("map", (dict,), {"args": {"x": 1}}),
        ("batch", (4,), {"drop_last": True}),
        ("skip_errors", (3,), {}),
        ("write_parquet", ("out",), {}),
    ]


def test_blobs_and_paths_are_found_in_sources_args_sinks_and_the_inputs_of_a_mix():
    first = read_csv(Blob("table")).map(dict, args={"models": [Blob("model")], "db": Conn("db")})
    pipe = mix([first, read_jsonl("b/*", only_new=True)]).filter(dict, args={"cut": Blob("cut")})
    assert pipe.write_jsonl(Blob("target")).blob_names() == ["table", "model", "cut", "target"]
    assert pipe.source_paths() == [Blob("table"), "b/*"]
    assert (pipe.remembers, first.remembers) == (True, False)


@pytest.mark.parametrize(
    ("name", "pipe"),
    [
        ("shuffle", ITEMS.shuffle()),
        ("take", ITEMS.take(1)),
        ("batch", ITEMS.batch(2)),
        ("pack", ITEMS.pack("n", 2)),
        ("mix", mix([ITEMS])),
    ],
)
def test_stages_that_depend_on_order_cannot_be_sharded(name, pipe):
    assert pipe.shard_problem().startswith(name)
    assert "following task" in pipe.shard_problem()
    assert ITEMS.map(dict).dedup("n").map_batches(dict, size=2).shard_problem() is None


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ITEMS.map("upper"), "function or a class"),
        (lambda: ITEMS.batch(0), "at least 1"),
        (lambda: ITEMS.take(2.5), "whole number"),
        (lambda: ITEMS.dedup([]), "a field, a list of fields or a function"),
        (lambda: ITEMS.dedup("n", args={"x": 1}), "for a function or a class"),
        (lambda: ITEMS.map_batches(dict, format="pandas"), "'dict' or 'arrow'"),
        (lambda: ITEMS.split("n", train=0.9, val=0.2), "add up to 1"),
        (lambda: ITEMS.skip_errors(1.5), "fraction below 1"),
        (lambda: ITEMS.write_jsonl().map(dict), "a sink ends its pipe"),
        (lambda: ITEMS.dedup("n", across_runs=True).take(1), "later runs would skip"),
        (lambda: mix([ITEMS, ITEMS], weights=[1]), "one for each"),
        (lambda: mix([ITEMS.write_jsonl()]), "no sink"),
        (lambda: ITEMS.run(), "no sink"),
    ],
)
def test_a_wrong_call_is_refused_at_once(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


def test_a_pipe_runs_by_itself(tmp_path):
    dataset = ITEMS.filter(lambda record: record["n"] % 2).write_parquet().run(workers=2, workspace=tmp_path)
    assert numbers(dataset) == [1, 3, 5, 7, 9]


def test_building_loads_no_heavy_library_and_running_loads_no_pandas(tmp_path):
    script = """
import sys
from airflow_pipeplugin import from_items, read_parquet
from airflow_pipeplugin.data.engine.phases import phases
pipe = from_items([{"n": n, "v": [n, n], "t": "a"} for n in range(9)]).map_batches(lambda t: t, format="arrow")
pipe = pipe.dedup("n").shuffle().write_parquet()
phases(pipe)
assert not {"numpy", "pyarrow", "fsspec"} & set(sys.modules)
assert len(list(read_parquet(pipe.run(workers=0)).shuffle().dedup("n").batch(2))) == 5
assert not {"pandas", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


@pytest.mark.parametrize(("chosen", "used"), [({}, "system"), ({"ARROW_DEFAULT_MEMORY_POOL": "mimalloc"}, "mimalloc")])
def test_arrow_takes_the_systems_allocator_unless_the_user_chose_one(chosen, used, tmp_path):
    script = """
from airflow_pipeplugin import from_items
from_items([{"n": 1}]).write_parquet().run(workers=0)
import pyarrow
print(pyarrow.default_memory_pool().backend_name)
"""
    env = {name: value for name, value in os.environ.items() if not name.startswith("ARROW_")} | chosen
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env, text=True).strip() == used
