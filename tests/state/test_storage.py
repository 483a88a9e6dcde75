import errno
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

from airflow_pipeplugin.state import connections
from airflow_pipeplugin.state.errors import StorageError
from airflow_pipeplugin.state.storage import Storage
from tests.support.s3 import SECRET


@pytest.fixture
def storage(folder_url):
    return Storage.at(folder_url)


def names(files):
    return [file.name for file in files]


def test_only_the_first_create_counts(storage):
    assert storage.create("a/b", b"first")
    assert not storage.create("a/b", b"second")
    assert not storage.create("a/b", b"")
    assert storage.read("a/b") == b"first"


def test_a_race_to_create_has_one_winner(storage):
    with ThreadPoolExecutor(4) as pool:
        for name in "abcde":
            won = list(pool.map(storage.create, name * 4, [b"0", b"1", b"2", b"3"]))
            assert sum(won) == 1
            assert int(storage.read(name)) == won.index(True)


def test_write_replaces_and_takes_pieces(storage):
    storage.write("a", b"old")
    before = storage.stat("a")
    storage.write("a", (piece for piece in [b"n", bytearray(b"e"), memoryview(b"w")]))
    after = storage.stat("a")
    assert (storage.read("a"), after.name, after.size) == (b"new", "a", 3)
    assert after.version != before.version
    assert storage.walk()[0].version == after.version


@pytest.mark.parametrize(("start", "end"), [(2, 5), (None, 3), (7, None), (8, 99), (10, 12), (4, 4), (0, 0)])
def test_a_range_reads_like_a_slice(storage, start, end):
    storage.write("a", b"0123456789")
    assert storage.read("a", start, end) == b"0123456789"[start:end]


def test_an_open_file_seeks(storage):
    storage.write("a", b"0123456789")
    with storage.open("a") as file:
        file.seek(-3, os.SEEK_END)
        assert (file.read(2), file.tell(), file.read(), file.read()) == (b"78", 9, b"9", b"")
        file.seek(1)
        assert file.read() == b"123456789"


def test_what_is_missing_is_empty_or_not_found(storage):
    assert (storage.list(), storage.walk("no"), storage.glob("no/*"), storage.exists("no")) == ([], [], [], False)
    storage.delete("no")
    storage.delete_tree("no")
    for method in (storage.read, storage.stat, storage.open):
        with pytest.raises(FileNotFoundError):
            method("no")


def test_files_and_folders_are_listed_apart(storage):
    for name in ["b", "a/y/z", "a/x", "a.txt"]:
        storage.write(name, b"")
    assert storage.list() == ["a", "a.txt", "b"]
    assert storage.list("b") == []
    assert names(storage.walk()) == ["a.txt", "a/x", "a/y/z", "b"]
    assert names(storage.walk("a", recursive=False)) == ["a/x"]
    assert names((storage / "a").walk()) == ["x", "y/z"]
    assert storage.exists("a")
    with pytest.raises(IsADirectoryError):
        storage.stat("a")
    storage.delete_tree("a")
    assert storage.list() == ["a.txt", "b"]


def test_globs_match_as_in_a_shell(storage):
    for name in ["a.csv", ".b.csv", "c.txt", "d1/e.csv", "d2/f/g.csv", ".h/i.csv"]:
        storage.write(name, b"")
    assert names(storage.glob("*.csv")) == ["a.csv"]
    assert names(storage.glob("d?/*.csv")) == ["d1/e.csv"]
    assert names(storage.glob("*/f/[gh].csv")) == ["d2/f/g.csv"]
    assert names(storage.glob("**/*.csv")) == ["a.csv", "d1/e.csv", "d2/f/g.csv"]
    assert names(storage.glob("d2/**")) == ["d2/f/g.csv"]
    assert names(storage.glob(".h/*")) == [".h/i.csv"]


def test_odd_names_are_not_patterns(storage):
    for name in ["a[1]", "a1", "é %20+*"]:
        storage.write(name, name.encode())
    storage.delete("a[1]")
    assert {name: storage.read(name).decode() for name in storage.list()} == {"a1": "a1", "é %20+*": "é %20+*"}


def test_copies_reach_the_same_and_another_kind_of_store(storage, tmp_path):
    storage.write("a", b"data")
    for other in (storage / "near", Storage.at(tmp_path / "far")):
        other.write("b", b"replaced")
        storage.copy_to("a", other, "b")
        storage.copy_to("a", other, "b")
        assert (other.read("b"), other.list(), other.unfinished()) == (b"data", ["b"], {})


def test_another_writers_files_are_seen_at_once(storage):
    storage.write("a", b"")
    assert (storage.list(), storage.exists("b")) == (["a"], False)
    child = multiprocessing.get_context("fork").Process(target=storage.write, args=("b", b"forked"))
    child.start()
    child.join()
    assert (storage.list(), storage.exists("b")) == (["a", "b"], True)


def test_a_storage_survives_pickling_and_its_url(storage):
    storage.write("sub/a", b"data")
    assert pickle.loads(pickle.dumps(storage / "sub")).read("a") == b"data"
    assert Storage.at((storage / "sub" / "a").url).read("") == b"data"


def test_a_probe_leaves_nothing(storage):
    storage.probe()
    assert storage.list() == []


def test_a_failed_write_names_the_file_and_leaves_nothing(tmp_path):
    def fill_the_disk():
        yield b"half"
        assert list(storage.unfinished().values()) == ["a.txt"]
        assert storage.list() == []
        raise OSError(errno.ENOSPC, "No space left on device")

    storage = Storage.at(tmp_path)
    with pytest.raises(OSError, match=r"No space left.*a\.txt"):
        storage.create("a.txt", fill_the_disk())
    assert os.listdir(tmp_path) == []


def test_a_broken_link_among_the_wanted_files_is_an_error(tmp_path):
    storage = Storage.at(tmp_path)
    storage.write("a.csv", b"")
    (tmp_path / "b.txt").symlink_to("nowhere")
    assert names(storage.glob("*.csv")) == ["a.csv"]
    with pytest.raises(FileNotFoundError, match=r"b\.txt is a broken link"):
        storage.walk()


def test_a_disk_without_hard_links_is_refused(tmp_path, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(StorageError, match="no hard links"):
        Storage.at(tmp_path).probe()


class Imitation(LocalFileSystem):
    protocol = "imitation"


def test_a_filesystem_that_only_imitates_create_if_absent_is_refused(tmp_path):
    fsspec.register_implementation("imitation", Imitation)
    with pytest.raises(StorageError, match="no atomic create-if-absent"):
        Storage.at(f"imitation://{tmp_path}").probe()


@pytest.mark.parametrize("url", ["s3://key:hunter2@bucket/x", "s3://key:hun/ter2@bucket/x", "ftp://:hunter2@127.0.0.1"])
def test_a_password_in_a_url_is_refused_and_not_repeated(url):
    with pytest.raises(ValueError, match="Airflow connection") as caught:
        Storage.at(url)
    assert "ter2" not in str(caught.value)


def test_a_connection_in_the_url_supplies_the_filesystem(s3, monkeypatch):
    asked = []

    def filesystem(scheme, conn_id):
        asked.append((scheme, conn_id))
        return fsspec.filesystem(scheme, key="key", secret=SECRET, endpoint_url=s3.endpoint)

    monkeypatch.setattr(connections, "provider", lambda: SimpleNamespace(filesystem=filesystem))
    storage = Storage.at(f"s3://lake@{s3.bucket}/x/") / "y"
    storage.write("a", b"data")
    assert asked == [("s3", "lake")]
    assert repr(storage) == f"Storage.at('s3://lake@{s3.bucket}/x/y')"
    assert Storage.at(s3.url).read("x/y/a") == b"data"


def test_a_local_journal_loads_no_heavy_library(tmp_path):
    code = (
        "import sys; from airflow_pipeplugin.state import Journal; Journal(sys.argv[1]).commit({'a': [1, {2}]}); "
        "assert not {'fsspec', 'numpy', 'pyarrow', 'torch', 'pendulum', 'airflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, str(tmp_path)], check=True)


class TestS3:
    @pytest.mark.parametrize("kind", ["500", "503", "timeout", "drop", "lost"])
    def test_passing_errors_are_retried(self, s3, kind):
        storage = Storage.at(s3.url)
        fault = s3.inject(kind, every=3, times=1000)
        for name in "abc":
            storage.write(f"x/{name}", b"data")
            assert storage.read(f"x/{name}", 1, 3) == b"at"
            assert storage.stat(f"x/{name}").size == 4
        storage.delete("x/a")
        assert storage.list("x") == ["b", "c"]
        assert names(storage.walk("x")) == ["x/b", "x/c"]
        assert fault.fired >= 3

    def test_a_request_that_hangs_is_retried(self, s3, monkeypatch):
        monkeypatch.setattr("s3fs.S3FileSystem.read_timeout", 2)
        storage = Storage.at(s3.url)
        fault = s3.inject("hang", method="PUT")
        storage.write("a", b"data")
        assert (storage.read("a"), fault.fired) == (b"data", 1)

    def test_a_conflict_with_another_conditional_write_is_retried(self, s3):
        s3.inject("409", method="PUT")
        assert Storage.at(s3.url).create("a", b"data")

    def test_retries_are_bounded_and_a_failing_store_never_looks_empty(self, s3):
        storage = Storage.at(s3.url)
        s3.inject("500", times=1000)
        for method in (storage.exists, storage.list, storage.walk, storage.read):
            s3.requests.clear()
            with pytest.raises(StorageError, match=f"{s3.url}/a still fails after 4 tries"):
                method("a")
            assert 4 <= len(s3.requests) <= 8

    def test_a_refusal_is_not_retried(self, s3):
        fault = s3.inject("403", times=1000)
        with pytest.raises(PermissionError, match=f"{s3.url}/a"):
            Storage.at(s3.url).create("a", b"")
        assert fault.fired == 1

    def test_only_the_range_is_fetched(self, s3):
        storage = Storage.at(s3.url)
        storage.write("a", bytes(3_000_000))
        with storage.open("a") as file:
            file.seek(2_999_990)
            file.read(5)
        storage.read("a", 10, 20)
        ranges = [request.range for request in s3.requests if request.method == "GET"]
        assert ranges == ["bytes=2999990-2999999", "bytes=10-19"]

    def test_a_listing_of_many_pages_takes_one_request_for_each(self, s3, monkeypatch):
        monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "10")
        storage, expected = Storage.at(s3.url), [f"x/{number:02}" for number in range(35)]
        for name in expected:
            storage.write(name, b"")
        for listing in (lambda: storage.walk("x"), lambda: storage.glob("x/*")):
            s3.requests.clear()
            assert names(listing()) == expected
            assert len(s3.requests) == 4

    def test_a_store_that_ignores_create_if_absent_is_refused(self, s3):
        s3.honours_create = False
        with pytest.raises(StorageError, match="ignores create-if-absent"):
            Storage.at(s3.url).probe()
        assert Storage.at(s3.url).list() == []


def test_a_long_name_may_hold_any_letters(tmp_path):
    storage = Storage.at(f"local://{tmp_path}")
    assert storage.create("é" * 120, b"1")
    assert storage.list() == ["é" * 120]


def test_a_file_in_the_way_of_a_folder_is_named(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(NotADirectoryError, match=r"in the way of a folder: '.*/notes'"):
        Storage.at(tmp_path).create("notes/head/1", b"1")
