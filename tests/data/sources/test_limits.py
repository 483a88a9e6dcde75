import gzip
import subprocess
import sys

import pytest

from airflow_pipeplugin import read_csv, read_files, read_jsonl, read_text
from airflow_pipeplugin.data.block import RecordError
from tests.data.sources.helpers import records, write

UNDER_A_CAP = """
import resource, sys, psutil
import airflow_pipeplugin
from airflow_pipeplugin.data.stream import Setting

source = getattr(airflow_pipeplugin, sys.argv[1])(sys.argv[2]).source
cap = psutil.Process().memory_info().vms + (int(sys.argv[3]) << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
chunks = source.open(source.freeze(Setting()), Setting(), verify=False)
count = 0
for piece in range(len(chunks)):
    for chunk in chunks.split(piece):
        block = chunks.read(chunk)
        count += len(block)
        print(*block.bad, end="")
print(count)
"""

capped = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")


def under_a_cap(reader, path, mebibytes):
    command = [sys.executable, "-c", UNDER_A_CAP, reader, str(path), str(mebibytes)]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


@pytest.mark.parametrize("size", [None, 4, 1000])
@pytest.mark.parametrize("reader", [read_jsonl, read_csv, read_text])
@pytest.mark.parametrize("name", ["a", "a.gz"])
def test_the_limit_on_a_record_is_exact_and_adjustable(tmp_path, reader, size, name):
    data = b'{}\r\n{}\r\n{"a": "0123456789"}\r\n{}\r\n'
    path = write(tmp_path / name, gzip.compress(data) if name == "a.gz" else data)
    assert len(records(reader(path, max_record_bytes=19, chunk_bytes=size))) >= 3
    with pytest.raises(RecordError, match=r"line 3: .*limit of 18 bytes.*max_record_bytes="):
        records(reader(path, max_record_bytes=18, chunk_bytes=size))


def test_a_whole_file_counts_as_a_record(tmp_path):
    with pytest.raises(RecordError, match="max_record_bytes="):
        records(read_files(write(tmp_path / "a", "12345"), max_record_bytes=4))


@capped
@pytest.mark.parametrize(("reader", "mebibytes"), [("read_jsonl", 64), ("read_text", 64), ("read_csv", 400)])
def test_an_endless_line_is_refused_under_a_memory_cap(tmp_path, reader, mebibytes):
    with open(tmp_path / "a", "wb") as file:
        file.write(b'{"a": 1}\n"open')
        file.truncate(8 << 30)
    assert "line 2: the record is longer than the limit of 256 MiB" in under_a_cap(reader, tmp_path / "a", mebibytes)


@capped
def test_an_endless_line_in_an_archive_is_refused_under_a_memory_cap(tmp_path):
    path = write(tmp_path / "a.gz", gzip.compress(b"x" * (1 << 20)) * 2000)
    assert "line 1: the record is longer than the limit of 256 MiB" in under_a_cap("read_jsonl", path, 400)


@capped
def test_endless_nesting_is_refused_under_a_memory_cap(tmp_path):
    path = write(tmp_path / "a", '{"a":' + "[" * 5_000_000)
    assert "line 1: the record is nested deeper than the limit of 256" in under_a_cap("read_jsonl", path, 64)


@capped
def test_an_archive_far_larger_than_memory_is_read(tmp_path):
    path = write(tmp_path / "a.gz", gzip.compress((b"x" * 1023 + b"\n") * 1024) * 300)
    assert under_a_cap("read_text", path, 64) == f"{300 * 1024}\n"
