import gzip
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_pipeplugin import read_csv, read_jsonl, read_parquet, read_text
from airflow_pipeplugin.data.stream import InputChangedError, Setting
from airflow_pipeplugin.state.storage import Storage
from tests.data.sources.helpers import open_chunks, records

LINES = "".join(f'{{"n": {n}}}\n' for n in range(20_000)).encode()


def fetches(s3):
    return [request for request in s3.requests if request.method == "GET" and "list-type" not in request.path]


@pytest.mark.parametrize("path", ["", "/", "/in", "/in/", "/in/*", "/in/**/*.csv*", "/i*"])
def test_folders_and_globs_are_read_as_on_a_disk(s3, path):
    bucket = Storage.at(s3.url)
    bucket.write("in/a.csv", b"n\n1\n")
    bucket.write("in/deep/b.csv.gz", gzip.compress(b"n\n2\n"))
    bucket.write("in/.hidden.csv", b"n\n3\n")
    assert records(read_csv(s3.url + path, chunk_bytes=100)) == [{"n": "1"}, {"n": "2"}]


def test_each_chunk_of_a_large_file_is_one_ranged_request(s3):
    Storage.at(s3.url).write("a.jsonl", LINES)
    s3.requests.clear()
    pipe = read_jsonl(f"{s3.url}/a.jsonl", chunk_bytes=len(LINES) // 4 + 1)
    assert records(pipe) == [{"n": n} for n in range(20_000)]
    assert [bool(request.range) for request in fetches(s3)] == [True] * 4


def test_freezing_and_verifying_many_files_takes_only_listings(s3):
    for number in range(20):
        Storage.at(s3.url).write(f"in/{number:02}.txt", b"%d" % number)
    pipe = read_text(f"{s3.url}/in/*.txt", chunk_bytes=1000)
    s3.requests.clear()
    open_chunks(pipe)
    assert len(s3.requests) == 3  # the files that match, the folders that do, and the check
    assert [record["text"] for record in records(pipe)] == list(map(str, range(20)))


def test_a_row_group_is_one_request_however_many_columns_it_has(s3):
    table = pa.table({f"c{column}": range(column, column + 4000) for column in range(30)})
    pq.write_table(table, data := io.BytesIO(), row_group_size=1000)
    Storage.at(s3.url).write("a.parquet", data.getvalue())
    chunks = open_chunks(read_parquet(f"{s3.url}/a.parquet"))
    s3.requests.clear()
    read = [chunks.read(chunk).table() for piece in range(len(chunks)) for chunk in chunks.split(piece)]
    assert pa.concat_tables(read) == table
    assert len(fetches(s3)) == 1 + 4


def test_passing_errors_are_retried(s3):
    Storage.at(s3.url).write("a.jsonl", LINES)
    fault = s3.inject("500", method="GET", every=2, times=3)
    assert len(records(read_jsonl(f"{s3.url}/a.jsonl", chunk_bytes=50_000))) == 20_000
    assert fault.fired == 3


def test_an_object_that_is_replaced_while_it_is_read_is_noticed(s3):
    Storage.at(s3.url).write("a.txt", b"one\n")
    source = read_text(f"{s3.url}/a.txt").source
    chunks = source.open(source.freeze(Setting()), Setting(), verify=True)
    Storage.at(s3.url).write("a.txt", b"two\n")
    with pytest.raises(InputChangedError, match=r"a\.txt has changed"):
        chunks.read(next(chunks.split(0)))
