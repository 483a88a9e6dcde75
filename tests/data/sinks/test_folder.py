import itertools
import json
import os
import shutil
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from airflow_pipeplugin import read_parquet
from airflow_pipeplugin.data.block import RecordError, Rejected
from airflow_pipeplugin.data.dataset import datasets_relative_to
from airflow_pipeplugin.data.sinks import folder as protocol
from airflow_pipeplugin.data.sinks import staging
from airflow_pipeplugin.data.sinks.base import JsonlSink, ParquetSink
from airflow_pipeplugin.data.sinks.manifest import DatasetError, current_files, identity
from airflow_pipeplugin.state import codec
from airflow_pipeplugin.state.errors import FencedError
from airflow_pipeplugin.state.storage import Storage
from tests.support.faults import WRITES, before_each_operation, crash_at, interleave
from tests.support.sinks import write

REJECTED = [Rejected("in.jsonl", 9, "bad", "{")]


@pytest.fixture(autouse=True)
def a_file_for_each_part(monkeypatch):
    monkeypatch.setattr(staging, "FILE_BYTES", 1)


@pytest.fixture
def put(tmp_path):
    """Publish each value as a record in a file of its own."""

    def put(folder, *values, sink=ParquetSink, **options):
        chunks = [[value if isinstance(value, dict) else {"n": value}] for value in values]
        return write(sink(folder), chunks, tmp_path / "workspace", **options)

    return put


def table_of(url):
    folder = Storage.at(url)
    tables = [pq.read_table(folder.open(name)) for name in current_files(folder)]
    assert all(table.schema == tables[0].schema for table in tables)
    return [record for table in tables for record in table.to_pylist()]


def values_of(url):
    return [record["n"] for record in table_of(url)]


def assert_tidy(url, *, others=(), rejected=0):
    folder = Storage.at(url)
    assert current_files(folder) == sorted(current_files(folder))
    assert folder.list() == sorted([".pipeplugin", *current_files(folder), *others])
    assert [name.split("-")[0] for name in folder.list(".pipeplugin")] == ["head", "manifest"] + ["rejected"] * rejected
    assert not folder.unfinished()


def test_running_again_replaces_our_output_and_nothing_else(put, folder_url):
    others = ["README.md", "part-000000-00000-0badcafe.parquet"]
    for name in others:
        Storage.at(folder_url).write(name, b"the user's")
    first = put(folder_url, 1, 2, 3, rejected=REJECTED)
    assert first.rejected == REJECTED
    second = put(folder_url, 4, 5, run="later")
    assert [record["n"] for record in second] == values_of(folder_url) == [4, 5]
    assert second.files == [f"{folder_url}/{name}" for name in current_files(Storage.at(folder_url))]
    assert_tidy(folder_url, others=others)


def test_a_dataset_that_was_replaced_says_so_rather_than_show_other_records(put, tmp_path):
    first = put(tmp_path / "out", 1, 2)
    reading = iter(first)
    assert next(reading) == {"n": 1}
    put(tmp_path / "out", 3, 4)
    for read in (lambda: next(reading), first.to_arrow, lambda: first.files, lambda: first.rejected):
        with pytest.raises(DatasetError, match="replaced by a later run"):
            read()


@pytest.mark.parametrize("values", [(3, "text"), (0.5, 2**53 + 1)], ids=["before the claim", "while writing"])
def test_a_failed_rerun_removes_none_of_the_earlier_output(put, folder_url, values):
    first = put(folder_url, 1, 2)
    with pytest.raises(RecordError):
        put(folder_url, *values)
    assert list(first) == [{"n": 1}, {"n": 2}]
    assert_tidy(folder_url)


@pytest.mark.parametrize("add", [False, True])
def test_a_crash_at_any_operation_leaves_one_whole_version_and_the_retry_tidies_up(put, folder_url, add):
    after = [1, 2.5, 3] if add else [2.5, 3]  # adding a float has the earlier file rewritten
    on_disk = "://" not in folder_url
    for number in itertools.count():
        url = f"{folder_url}/{number}"
        put(url, 1, run="first", add=add)
        with crash_at(number, *([] if on_disk else [WRITES])) as refused:
            put(url, 2.5, 3, add=add, rejected=REJECTED)
        assert values_of(url) in ([1], after)
        assert put(url, 2.5, 3, add=add, rejected=REJECTED).rejected == REJECTED
        assert values_of(url) == after
        assert_tidy(url, rejected=1)
        if not refused:
            break
    assert number > 6


def test_a_file_that_a_kill_left_half_written_is_removed(put, tmp_path, monkeypatch):
    def kill_while_writing(temporary, path):
        if Path(path).name.startswith("part-"):
            os._exit(0)
        os.rename(temporary, path)

    if not (child := os.fork()):
        monkeypatch.setattr(os, "replace", kill_while_writing)
        try:
            put(tmp_path / "out", 1, sink=JsonlSink)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert Storage.at(tmp_path / "out").unfinished()
    with pytest.raises(DatasetError, match="not complete yet"):
        current_files(Storage.at(tmp_path / "out"))
    put(tmp_path / "out", 1)
    assert_tidy(tmp_path / "out")


@pytest.mark.parametrize("fault", ["500", "timeout", "lost"])
def test_passing_errors_of_the_store_change_nothing(put, s3, fault):
    put(s3.url, 1)
    injected = s3.inject(fault, method="PUT", times=99, every=2)
    put(s3.url, 2, 3)
    assert injected.fired
    assert values_of(s3.url) == [2, 3]
    assert_tidy(s3.url)


@pytest.fixture
def one_file_at_a_time(monkeypatch):
    """So that the seed alone decides the order."""
    monkeypatch.setattr(protocol, "_for_each", lambda work, names: list(map(work, names)))


@pytest.mark.usefixtures("one_file_at_a_time")
@pytest.mark.parametrize("add", [False, True])
def test_runs_that_share_a_folder_all_get_through_and_readers_see_whole_versions(put, folder_url, add):
    outputs = {"a": [1, 2], "b": [3, 4], "c": [5.5, 6]}
    orders = [order for count in (1, 2, 3) for order in itertools.permutations(outputs.values(), count)]
    versions = [[0, *itertools.chain(*order)] for order in orders] if add else list(outputs.values())

    for seed in range(4 if "://" in folder_url else 60):
        url, seen = f"{folder_url}/{seed}", []

        def read(url=url, seen=seen):
            for _ in range(4):
                with suppress(FileNotFoundError):
                    seen.append(values_of(url))

        put(url, 0, run="first", add=add)
        writers = [lambda url=url, run=run: put(url, *outputs[run], run=run, add=add) for run in outputs]
        interleave([*writers, read], seed)
        assert all(values in [[0], *versions] for values in seen)
        assert values_of(url) in versions
        assert len(values_of(url)) == (7 if add else 2)
        assert_tidy(url)


@pytest.mark.usefixtures("one_file_at_a_time")
def test_an_older_attempt_that_wakes_at_any_operation_never_undoes_a_newer_one(put, tmp_path):
    for number in itertools.count():
        url, operations, newer = tmp_path / str(number), itertools.count(), []

        def take_over(_, url=url, operations=operations, newer=newer, number=number):
            if next(operations) == number:
                newer.append(put(url, "new", "er"))

        def check_fence(newer=newer):
            if newer:
                raise FencedError("a newer attempt has taken over")

        with before_each_operation(take_over), suppress(FencedError):
            put(url, "old", "er", check_fence=check_fence)
        if not newer:
            break
        assert values_of(url) == [record["n"] for record in newer[0]] == ["new", "er"]
        assert_tidy(url)
    assert number > 10


def test_adding_replaces_only_the_runs_own_files_and_keeps_their_place(put, folder_url):
    first, _, third = (put(folder_url, n, n + 1, run=f"night {n}", add=True, rejected=REJECTED) for n in (10, 20, 30))
    files = first.files + third.files
    second = put(folder_url, 25, run="night 20", add=True)
    assert values_of(folder_url) == [10, 11, 25, 30, 31]
    assert (list(second), second.rejected) == ([{"n": 25}], [])
    assert (first.files + third.files, first.rejected) == (files, REJECTED)
    assert_tidy(folder_url, rejected=2)


def test_a_night_with_nothing_new_gives_an_empty_dataset_and_no_extra_file(put, tmp_path):
    out = tmp_path / "out"
    nights = [put(out, *values, run=str(night), add=True) for night, values in enumerate([(), (), (1,), ()])]
    assert [list(night) for night in nights] == [[], [], [{"n": 1}], []]
    assert [len(night.files) for night in nights] == [0, 0, 1, 0]
    assert pq.read_table(out).to_pylist() == [{"n": 1}]
    assert_tidy(out)


def test_a_folder_that_is_added_to_keeps_one_schema(put, tmp_path):
    out = tmp_path / "out"
    first = put(out, 1, run="1", add=True)
    known = identity(first.names()[0])
    put(out, {"n": 0.5, "late": "x"}, run="2", add=True)
    put(out, 2, run="3", add=True)
    expected = [{"n": 1.0, "late": None}, {"n": 0.5, "late": "x"}, {"n": 2.0, "late": None}]
    assert pq.read_table(out).to_pylist() == table_of(out) == expected
    assert (list(first), identity(first.names()[0])) == ([{"n": 1}], known)
    with pytest.raises(RecordError, match="line 1: column 'late' holds int64 here, but string"):
        put(out, {"late": 1}, run="4", add=True)
    with pytest.raises(DatasetError, match="holds the parquet files of earlier runs"):
        put(out, 1, run="4", add=True, sink=JsonlSink)
    assert_tidy(out)


@pytest.mark.parametrize(
    ("early", "late"),
    [
        (1, 0.5),
        (None, "x"),
        ([], [1]),
        ({}, {"a": 1}),
        ({"a": None, "b": [1]}, {"a": "x", "b": [0.5], "c": 1}),
        (7, Decimal("0.5")),
        (7, 2**63),
        (np.arange(2, dtype=np.uint16), [-1]),
    ],
)
def test_an_earlier_runs_dataset_stays_as_it_was_when_the_folder_is_widened(put, tmp_path, early, late):
    first = put(tmp_path / "out", {"n": early}, run="1", add=True)
    before = repr(list(first)), first.to_arrow(), first.schema
    put(tmp_path / "out", {"n": late}, run="2", add=True)
    put(tmp_path / "out", {"later": 1}, run="3", add=True)
    assert (repr(list(first)), first.to_arrow(), first.schema) == before
    assert repr(list(read_parquet(first))) == repr(list(read_parquet(first, columns=["n"]))) == before[0]


def test_old_files_that_the_user_deleted_leave_the_manifest(put, tmp_path):
    first = put(tmp_path / "out", 1, 2, run="1", add=True)
    os.unlink(first.files[0])
    put(tmp_path / "out", 3, run="2", add=True)
    assert values_of(tmp_path / "out") == [2, 3]
    with pytest.raises(DatasetError):
        list(first)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.write_text(json.dumps({"version": 2})), "format version 2"),
        (lambda file: file.write_text(file.read_text()[:-9]), "is damaged"),
        (Path.unlink, "is missing"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_named(put, tmp_path, change, message):
    dataset = put(tmp_path / "out", 1)
    change(next(tmp_path.glob("out/.pipeplugin/manifest-*")))
    with pytest.raises(DatasetError, match=message):
        list(dataset)


def test_a_path_is_a_template(put, tmp_path):
    dataset = put(f"{tmp_path}/{{{{ ds }}}}", 1, render=lambda path: path.replace("{{ ds }}", "2026-03-01"))
    assert dataset.url == str(tmp_path / "2026-03-01")


def test_a_stored_dataset_moves_with_its_workspace_and_can_be_copied(put, tmp_path):
    outside = put(tmp_path / "out", 1)
    with datasets_relative_to(Storage.at(tmp_path / "workspace")):
        stored = codec.encode([put(None, 2, rejected=REJECTED), outside])
    shutil.move(tmp_path / "workspace", tmp_path / "moved")
    with datasets_relative_to(Storage.at(tmp_path / "moved")):
        inside, still_outside = codec.decode(stored)
    copy = inside.copy_to(Storage.at(tmp_path / "copy"))
    assert (list(inside), still_outside) == ([{"n": 2}], outside)
    shutil.rmtree(tmp_path / "moved")
    assert (list(copy), copy.rejected) == ([{"n": 2}], REJECTED)
    with pytest.raises(DatasetError, match="has been deleted"):
        list(inside)
