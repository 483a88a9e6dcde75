import io
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_pipeplugin import read_text
from airflow_pipeplugin.data.block import RecordError
from airflow_pipeplugin.data.sources import ranges
from tests.data.sources.helpers import CHUNK_SIZES, outcome, records, write


def texts(pipe):
    return [record["text"] for record in records(pipe)]


@given(
    st.text("ab\n\ré\u2028\x0c😀", max_size=30), st.integers(1, 12), st.booleans(), st.sampled_from(["utf-8", "utf-16"])
)
def test_every_line_is_read_once_wherever_chunk_borders_fall(tmp_path_factory, text, size, marked, encoding):
    stored = "utf-8-sig" if marked and encoding == "utf-8" else encoding
    path = write(tmp_path_factory.getbasetemp() / "lines.txt", text.encode(stored))
    expected = {n: {"text": line.removesuffix("\n")} for n, line in enumerate(io.StringIO(text, newline=None), 1)}
    with pytest.MonkeyPatch.context() as patch:  # so that borders of reads fall everywhere too
        patch.setattr(ranges, "OVERLAP", 4)
        patch.setattr(ranges, "READ_AHEAD", 3)
        assert outcome(read_text(path, chunk_bytes=size, encoding=encoding)) == (expected, {})


def test_a_line_larger_than_a_chunk_is_read_whole(tmp_path):
    expected = ["short", "x" * 700_000, "", "y" * 300_000]
    assert texts(read_text(write(tmp_path / "a.txt", "\r\n".join(expected)), chunk_bytes=50_000)) == expected


@pytest.mark.parametrize("size", CHUNK_SIZES)
def test_a_bad_byte_rejects_only_its_line_and_names_the_encoding_option(tmp_path, size):
    good, bad = outcome(read_text(write(tmp_path / "a.txt", b"one\ncaf\xe9\nthree\n"), chunk_bytes=size))
    assert good == {1: {"text": "one"}, 3: {"text": "three"}}
    cause, record = bad[2]
    assert "0xe9 is not valid UTF-8" in cause
    assert "encoding=" in cause
    assert record == "caf\\xe9"


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1", "utf-16", "utf-16-be", "utf-32", "utf-8-sig"])
def test_encoding_names_another_encoding(tmp_path, encoding):
    path = write(tmp_path / "a.txt", "café\nnaïve\n".encode(encoding))
    assert texts(read_text(path, encoding=encoding)) == ["café", "naïve"]


def test_a_byte_that_the_named_encoding_lacks_rejects_its_line(tmp_path):
    good, bad = outcome(read_text(write(tmp_path / "a.txt", b"a\n\x81\nc"), encoding="cp1252"))
    assert list(good) == [1, 3]
    assert "not valid cp1252" in bad[2][0]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_is_never_taken_for_utf8(tmp_path, encoding):
    with pytest.raises(RecordError, match=r"a\.txt, line 1: .*encoding='utf-16'"):
        records(read_text(write(tmp_path / "a.txt", "one\ntwo\n".encode(encoding))))


def test_an_unknown_encoding_is_refused_when_the_pipe_is_built():
    with pytest.raises(ValueError, match="encoding='utf-9'"):
        read_text("a.txt", encoding="utf-9")


def test_a_tar_archive_is_not_read_as_text(tmp_path):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(write(tmp_path / "a.txt", "one\n"), "a.txt")
    with pytest.raises(RecordError, match="is an archive"):
        records(read_text(tmp_path / "a.tar.gz"))
