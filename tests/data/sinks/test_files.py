import json
import os
import random
import tracemalloc
from datetime import date
from pathlib import Path
from unittest import mock

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from airflow_pipeplugin import read_jsonl, read_parquet
from airflow_pipeplugin.data.block import RecordError, Rejected
from airflow_pipeplugin.data.sinks import parquet, publish, staging
from airflow_pipeplugin.data.sinks.base import JsonlSink, ParquetSink
from airflow_pipeplugin.data.sinks.splice import splice
from airflow_pipeplugin.data.stream import InputChangedError, Setting
from airflow_pipeplugin.state.storage import Storage
from tests.support.sinks import stage, write

REJECTED = [Rejected("in.jsonl", 7, "ValueError: no", '{"text": "<b>é \ud800"')]


def documents(count, start=0, size=2000):
    text = random.Random(start).randbytes
    return [
        {"id": n, "text": text(size // 2).hex(), "tag": f"t{n % 3}", "ids": [n, n + 1], "meta": {"even": n % 2 == 0}}
        for n in range(start, start + count)
    ]


@pytest.fixture
def mixed_chunks(monkeypatch):
    """Large parts and tiny ones, for a dozen files, with a key that comes late."""
    monkeypatch.setattr(staging, "FILE_BYTES", 200_000)
    sizes = [100, 1, 2, 100, 100, 1] * 4
    chunks = [documents(size, sum(sizes[:index])) for index, size in enumerate(sizes)]
    for chunk in chunks[4:]:
        for record in chunk:
            record["late"] = 0.5
    return chunks


def hugging_face(kind, folder, cache):
    import datasets

    with mock.patch.multiple(datasets.config, HF_HUB_OFFLINE=True, HF_UPDATE_DOWNLOAD_COUNTS=False):
        return datasets.load_dataset(kind, data_dir=str(folder), split="train", cache_dir=str(cache)).to_list()


def test_other_readers_open_a_parquet_folder_as_it_is_and_in_order(tmp_path, mixed_chunks):
    out = tmp_path / "out"
    dataset = write(ParquetSink(out), mixed_chunks, tmp_path, rejected=REJECTED)
    expected = [{**record, "late": record.get("late")} for chunk in mixed_chunks for record in chunk]
    assert len(dataset.files) > 10
    assert len({pq.read_schema(file).to_string() for file in dataset.files}) == 1
    assert list(dataset) == dataset.to_arrow().to_pylist() == expected
    assert pq.read_table(out).to_pylist() == expected
    for path in (out, out / "*.parquet"):
        assert pa.table(duckdb.connect().read_parquet(str(path))).to_pylist() == expected
    assert hugging_face("parquet", out, tmp_path / "cache") == expected


def test_other_readers_open_a_jsonl_folder_as_it_is_and_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "FILE_BYTES", 5_000)
    out, chunks = tmp_path / "out", [documents(3, start) for start in range(0, 60, 3)]
    dataset = write(JsonlSink(out), chunks, tmp_path, rejected=REJECTED)
    expected = [record for chunk in chunks for record in chunk]
    assert len(dataset.files) > 10
    assert list(dataset) == dataset.to_arrow().to_pylist() == expected
    assert dataset.schema == dataset.to_arrow().schema
    assert pa.dataset.dataset(out, format="json").to_table().to_pylist() == expected
    assert pa.table(duckdb.connect().read_json(str(out / "*.jsonl"))).to_pylist() == expected
    assert hugging_face("json", out, tmp_path / "cache") == expected


def test_spliced_files_keep_their_statistics_and_row_groups():
    def file_of(start):
        sink = pa.BufferOutputStream()
        table = pa.table({f"c{column}": range(start, start + 20) for column in range(17)})
        pq.write_table(table, sink, row_group_size=1, write_page_index=False)
        return bytes(sink.getvalue())

    file = pq.ParquetFile(pa.BufferReader(b"".join(splice(map(file_of, (0, 20, 40))))))
    assert file.read()["c16"].to_pylist() == list(range(60))
    assert [file.metadata.row_group(n).column(3).statistics.min for n in range(60)] == list(range(60))


def test_tiny_parts_become_one_file_with_one_row_group(tmp_path):
    dataset = write(ParquetSink(), [[{"n": n}] for n in range(200)], tmp_path)
    (file,) = dataset.files
    assert pq.read_metadata(file).num_row_groups == 1
    assert [record["n"] for record in dataset] == list(range(200))


def test_large_parts_are_joined_without_being_encoded_again_or_held_in_memory(tmp_path, monkeypatch):
    parts = Storage.at(tmp_path)
    staged = stage(ParquetSink(), [documents(100, 100 * n) for n in range(40)], parts)
    monkeypatch.delattr(parquet, "to_parquet")
    tracemalloc.start()
    try:
        dataset = publish.publish(ParquetSink(), staged, [], Setting(parts=parts))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    (file,) = dataset.files
    assert peak < os.path.getsize(file) / 4
    assert dataset.to_arrow()["id"].to_pylist() == list(range(4000))


def test_a_file_ends_with_the_part_that_fills_it(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "FILE_BYTES", 1000)
    dataset = write(JsonlSink(), [[{"t": "x" * 91}]] * 21, tmp_path)
    assert [os.path.getsize(file) for file in dataset.files] == [1000, 1000, 100]


@pytest.mark.parametrize("sink", [ParquetSink, JsonlSink])
def test_empty_output_is_a_valid_dataset(tmp_path, sink):
    dataset = write(sink(tmp_path / "out"), [[]], tmp_path)
    assert (len(dataset), list(dataset), dataset.rejected) == (0, [], [])
    assert dataset.to_arrow().shape == (0, 0)
    assert dataset.schema == pa.schema([])
    assert dataset.files == [str(file) for file in (tmp_path / "out").glob("part-*")]


def test_other_readers_open_empty_output(tmp_path):
    write(ParquetSink(tmp_path / "out"), [], tmp_path)
    assert pq.read_table(tmp_path / "out").num_rows == 0
    assert duckdb.connect().read_parquet(str(tmp_path / "out" / "*.parquet")).fetchall() == []


def test_rejected_records_are_kept_with_file_line_and_cause(tmp_path):
    assert write(ParquetSink(), [], tmp_path, rejected=REJECTED).rejected == REJECTED


def test_jsonl_takes_arrays_dates_and_paths_and_keeps_each_records_own_keys(tmp_path):
    records = [{"ids": np.eye(2, dtype="i2"), "p": np.float32(0.5)}, {"d": date(2026, 3, 1), "f": Path("a"), "n": None}]
    dataset = write(JsonlSink(), [records, [{"big": 2**70, "text": "a\u2028\nb"}]], tmp_path)
    expected = [
        {"ids": [[1, 0], [0, 1]], "p": 0.5},
        {"d": "2026-03-01", "f": "a", "n": None},
        {"big": 2**70, "text": "a\u2028\nb"},
    ]
    assert list(dataset) == [json.loads(line) for line in Path(dataset.files[0]).read_bytes().splitlines()] == expected


@pytest.mark.parametrize("value", [float("nan"), {"a": [float("inf")]}, np.array([np.nan]), object(), "\ud800"])
def test_what_json_cannot_hold_is_refused_with_its_column_and_place(tmp_path, value):
    with pytest.raises(RecordError, match=r"in.jsonl, line 2: column 'v' cannot be written as JSON"):
        write(JsonlSink(), [[{"v": None}, {"ok": 1.5, "v": value}]], tmp_path)


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes().replace(b"1", b"2"))])
def test_a_damaged_staged_part_is_never_published(tmp_path, damage):
    parts, sink = Storage.at(tmp_path / "parts"), JsonlSink(tmp_path / "out")
    staged = stage(sink, [[{"n": 1}]], parts)
    damage(tmp_path / "parts" / staged[0][0])
    with pytest.raises(InputChangedError, match="staged part"):
        publish.publish(sink, staged, [], Setting(parts=parts))
    assert not list((tmp_path / "out").glob("part-*"))


def test_our_source_reads_back_empty_dicts_and_empty_output(tmp_path):
    records = [{"meta": {}, "spans": [{}]}]
    assert list(read_parquet(write(ParquetSink(), [records], tmp_path))) == records
    assert list(read_parquet(write(ParquetSink(), [], tmp_path), columns=["text"])) == []


def test_a_conflict_between_the_parts_of_a_pipe_names_file_and_line(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 1}\n' * 30)
    (tmp_path / "b.jsonl").write_text('{"id": null}\n' * 20 + '\n{"id": "x"}\n')
    pipe = read_jsonl(tmp_path / "*.jsonl", chunk_bytes=64).map(dict).write_parquet()
    with pytest.raises(RecordError, match=r"b.jsonl, line 22: column 'id' holds string here, but int64"):
        pipe.run(workspace=tmp_path / "workspace", workers=2)


def test_jsonl_writes_a_fine_numpy_time_as_text(tmp_path):
    time = "2026-03-01T00:00:00.000000001"
    assert list(write(JsonlSink(), [[{"at": np.datetime64(time)}]], tmp_path)) == [{"at": time}]
