import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_pipeplugin import read_parquet
from airflow_pipeplugin.data.block import RecordError
from airflow_pipeplugin.data.sources import row_groups
from tests.data.sources.helpers import blocks, open_chunks, outcome, records, write

ROWS = [{"n": n, "text": f"row {n}", "tags": [{"k": n}] * (n % 3)} for n in range(1000)]


def store(path, rows=ROWS, **options):
    pq.write_table(pa.Table.from_pylist(rows), path, **options)
    return path


@pytest.mark.parametrize("size", [None, 100, 5000, 1 << 20])
@pytest.mark.parametrize("group", [7, 300, 1000])
@pytest.mark.parametrize("large", [2000, row_groups.LARGE_GROUP_BYTES])
def test_every_row_is_read_once_with_its_number(tmp_path, monkeypatch, size, group, large):
    monkeypatch.setattr(row_groups, "LARGE_GROUP_BYTES", large)
    good, _ = outcome(read_parquet(store(tmp_path / "a.parquet", row_group_size=group), chunk_bytes=size))
    assert list(good.items()) == list(enumerate(ROWS, 1))


@pytest.mark.parametrize("large", [2000, row_groups.LARGE_GROUP_BYTES])
def test_one_row_group_gives_many_chunks_that_may_be_read_in_any_order(tmp_path, monkeypatch, large):
    monkeypatch.setattr(row_groups, "LARGE_GROUP_BYTES", large)
    chunks = open_chunks(read_parquet(store(tmp_path / "a.parquet")))
    listed = [chunk for piece in range(len(chunks)) for chunk in chunks.split(piece)]
    read = {chunk: chunks.read(chunk).records() for chunk in random.Random(1).sample(listed, len(listed))}
    assert chunks.seekable == (large > 2000)
    assert len(listed) >= 100
    assert [row for chunk in listed for row in read[chunk]] == ROWS


@pytest.mark.parametrize("size", [100, 1 << 20])
def test_columns_are_chosen_in_the_order_given(tmp_path, size):
    read = records(read_parquet(store(tmp_path / "a.parquet"), columns=["tags", "n"], chunk_bytes=size))
    assert [list(row.items()) for row in read] == [[("tags", row["tags"]), ("n", row["n"])] for row in ROWS]


@pytest.mark.parametrize("size", [100, 1 << 20])
def test_a_missing_column_is_named_beside_those_there_are(tmp_path, size):
    with pytest.raises(RecordError, match=r"has no column 'txt'. Its columns are \['n', 'text', 'tags'\]"):
        records(read_parquet(store(tmp_path / "a.parquet"), columns=["txt"], chunk_bytes=size))


def test_files_in_one_chunk_keep_their_own_columns(tmp_path):
    store(tmp_path / "a.parquet", [{"a": 2**60 + 1}])
    store(tmp_path / "b.parquet", [{"a": 0.5, "b": 1}])
    [block] = blocks(read_parquet(tmp_path, chunk_bytes=1 << 20))
    assert block.records() == [{"a": 2**60 + 1}, {"a": 0.5, "b": 1}]
    assert block.place(1) == (str(tmp_path / "b.parquet"), 1)


def test_empty_files_have_no_records(tmp_path):
    pq.write_table(pa.table({"a": pa.array([], pa.int64())}), tmp_path / "a.parquet")
    write(tmp_path / "b.parquet", b"")
    assert records(read_parquet(tmp_path)) == []


@pytest.mark.parametrize("size", [100, 1 << 20])
def test_a_cut_short_file_is_an_error(tmp_path, size):
    path = store(tmp_path / "a.parquet")
    with pytest.raises(RecordError, match=r"a\.parquet is not a whole Parquet file"):
        records(read_parquet(write(path, path.read_bytes()[:-20]), chunk_bytes=size))
