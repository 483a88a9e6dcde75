"""Files that are written before the workers have finished."""

import errno
import os
import sys
import threading
from concurrent.futures import wait
from contextlib import closing
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

from airflow_pipeplugin import read_jsonl
from airflow_pipeplugin.data.block import RecordError
from airflow_pipeplugin.data.sinks import ahead, staging
from airflow_pipeplugin.state.local import LocalStorage
from tests.support.pipes import jsonl, setting_in, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has nameless files")

RECORDS = [{"n": n, "text": f"{n * 7919:x}" * 20} for n in range(400)]


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(staging, "FILE_BYTES", 6000)


@pytest.fixture
def nameless(monkeypatch):
    """The files that were written ahead, and their inodes. Each is done before the next part comes."""
    files, write_nameless, follow = {}, LocalStorage.write_nameless, ahead.Ahead.follow

    def noting(folder, data):
        file = write_nameless(folder, data)
        files[file] = os.fstat(file.fileno()).st_ino
        return file

    def waiting(self, parts):
        follow(self, parts)
        wait(self._files.values())

    monkeypatch.setattr(LocalStorage, "write_nameless", noting)
    monkeypatch.setattr(ahead.Ahead, "follow", waiting)
    yield files
    assert all(file.closed for file in files)


def source(folder, records=RECORDS):
    return jsonl(folder / "in.jsonl", records, chunk_bytes=2000)


def contents(dataset):
    return [(Path(file).read_bytes(), os.stat(file).st_mode) for file in dataset.files]


@pytest.mark.parametrize("sink", ["write_parquet", "write_jsonl"])
@pytest.mark.parametrize("stops", [[], [1, 9, 4]])
def test_they_are_published_and_equal_those_written_at_the_end(tmp_path, monkeypatch, nameless, sink, stops):
    pipe = getattr(source(tmp_path), sink)(tmp_path / "out")
    dataset = write(pipe, setting_in(tmp_path), stops=stops)
    *full, _ = dataset.files
    assert len(full) > 2
    assert {os.stat(file).st_ino for file in full} <= set(nameless.values())
    assert list(dataset) == RECORDS
    written_ahead = contents(dataset)
    monkeypatch.setattr(ahead, "MOST_FILES", 0)
    assert contents(write(pipe, setting_in(tmp_path))) == written_ahead


def test_a_key_that_comes_late_reaches_every_file(tmp_path, nameless):
    records = [record | {"late": 1} if record["n"] > 200 else record for record in RECORDS]
    dataset = write(source(tmp_path, records).write_parquet(), setting_in(tmp_path))
    assert len(nameless) > 2
    assert {tuple(pq.read_schema(file).names) for file in dataset.files} == {("n", "text", "late")}
    assert list(dataset) == [{"late": None} | record for record in records]


def test_a_clash_of_types_names_its_line(tmp_path, nameless):
    for name, value in ("a", 1), ("b", "one"):
        jsonl(tmp_path / f"{name}.jsonl", [record | {"v": value} for record in RECORDS])
    pipe = read_jsonl(tmp_path / "*.jsonl", chunk_bytes=2000).write_parquet()
    with pytest.raises(RecordError, match=r"b\.jsonl, line 1: column 'v' holds string here"):
        write(pipe, setting_in(tmp_path))


def test_nobody_sees_them_before_they_are_published(tmp_path, nameless):
    with closing(source(tmp_path).write_parquet(tmp_path / "out").open(setting_in(tmp_path))) as stream:
        list(stream)
        assert len(nameless) > 2
        assert os.listdir(tmp_path / "out") == []


@pytest.mark.parametrize("refused", ["write_nameless", "give_name"])
def test_a_disk_without_them_gets_the_same_dataset(tmp_path, monkeypatch, refused):
    def refuse(*_):
        raise OSError(errno.ENOTSUP, "not here")

    monkeypatch.setattr(LocalStorage, refused, refuse)
    assert list(write(source(tmp_path).write_jsonl(), setting_in(tmp_path))) == RECORDS


def test_a_job_with_workers_leaves_no_descriptor_or_thread(tmp_path):
    def run():
        assert list(source(tmp_path).write_jsonl(tmp_path / "out").run(workers=2, workspace=tmp_path / "w")) == RECORDS
        return psutil.Process().num_fds()

    assert run() == run()
    assert not [thread for thread in threading.enumerate() if "ahead" in thread.name]
