import bz2
import gzip
import lzma

import pyarrow as pa
import pytest

from airflow_pipeplugin import read_csv, read_jsonl, read_text
from airflow_pipeplugin.data.block import RecordError
from airflow_pipeplugin.state.local import LocalStorage
from tests.data.sources.helpers import open_chunks, outcome, records, write

COMPRESS = {
    "gz": gzip.compress,
    "GZ": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
NUMBERS = "".join(f"{n}\n" for n in range(3000)).encode()

pytestmark = pytest.mark.parametrize("suffix", COMPRESS)


@pytest.mark.parametrize("size", [None, 100, 1 << 20])
def test_archives_of_several_members_are_read_by_extension(tmp_path, suffix, size):
    path = write(tmp_path / f"a.txt.{suffix}", COMPRESS[suffix](NUMBERS[:1001]) + COMPRESS[suffix](NUMBERS[1001:]))
    assert outcome(read_text(path, chunk_bytes=size)) == ({n + 1: {"text": str(n)} for n in range(3000)}, {})


def test_compressed_csv_keeps_its_header_and_quoted_newlines(tmp_path, suffix):
    write(tmp_path / f"A.CSV.{suffix}", COMPRESS[suffix](b"a;b\n" + b'"x\ny";1\n' * 50))
    assert records(read_csv(tmp_path, chunk_bytes=5)) == [{"a": "x\ny", "b": "1"}] * 50


def test_an_empty_archive_has_no_records(tmp_path, suffix):
    write(tmp_path / f"a.jsonl.{suffix}", COMPRESS[suffix](b""))
    write(tmp_path / f"b.jsonl.{suffix}", b"")
    assert records(read_jsonl(tmp_path)) == []


@pytest.mark.parametrize("size", [None, 1 << 20])
@pytest.mark.parametrize("kept", [5, 200, -1])
def test_a_cut_short_archive_is_an_error(tmp_path, suffix, kept, size):
    path = write(tmp_path / f"a.txt.{suffix}", COMPRESS[suffix](NUMBERS)[:kept])
    with pytest.raises(RecordError, match=rf"a\.txt\.{suffix} is cut short or damaged"):
        records(read_text(path, chunk_bytes=size))


def test_an_archive_without_its_extension_is_not_read_as_text(tmp_path, suffix):
    with pytest.raises(RecordError, match="archive"):
        records(read_text(write(tmp_path / "a.txt", COMPRESS[suffix](NUMBERS))))


def test_a_failing_disk_is_not_blamed_on_the_archive(tmp_path, suffix, monkeypatch):
    def fail(*args, **options):
        raise TimeoutError("the disk is slow")

    path = write(tmp_path / f"a.txt.{suffix}", COMPRESS[suffix](NUMBERS))
    monkeypatch.setattr(LocalStorage, "read", fail)
    with pytest.raises(TimeoutError):
        records(read_text(path))


def test_a_large_archive_is_one_piece_that_resumes_at_any_chunk(tmp_path, suffix):
    chunks = open_chunks(read_text(write(tmp_path / f"a.txt.{suffix}", COMPRESS[suffix](NUMBERS))))
    whole = list(chunks.split(0))
    assert (len(chunks), chunks.seekable) == (1, False)
    assert len(whole) > 30
    assert list(chunks.split(0, 20)) == whole[20:]
