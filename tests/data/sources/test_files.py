import gzip
import os

import pytest

from airflow_pipeplugin import read_csv, read_files, read_jsonl, read_text
from airflow_pipeplugin.data.sources import file_source
from airflow_pipeplugin.data.stream import LARGE_CHUNK_BYTES, InputChangedError, Setting
from airflow_pipeplugin.state.local import LocalStorage
from tests.data.sources.helpers import blocks, open_chunks, write

LINE = '{"n": 1}\n'


@pytest.fixture
def bytes_read(monkeypatch):
    counts, read = [], LocalStorage.read

    def counting(*args, **options):
        counts.append(len(data := read(*args, **options)))
        return data

    monkeypatch.setattr(LocalStorage, "read", counting)
    return counts


def rewrite_at_the_same_size(path):
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"1", b"2"))
    until_the_ctime_moves(path, before, lambda: os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns)))


def change_mode_and_link(path):
    until_the_ctime_moves(path, path.stat(), lambda: path.chmod(0o640))
    os.link(path, path.parent / f".{os.urandom(4).hex()}")


def until_the_ctime_moves(path, before, act):
    act()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        act()


def read_all(source, listing, verify):
    chunks = source.open(listing, Setting(), verify=verify)
    return [r for piece in range(len(chunks)) for chunk in chunks.split(piece) for r in chunks.read(chunk).records()]


@pytest.mark.parametrize("reader", [read_jsonl, read_csv, read_text])
def test_a_small_file_is_cut_finely_enough_for_a_slow_function(tmp_path, reader):
    assert max(map(len, blocks(reader(write(tmp_path / "a", LINE * 2000))))) <= 8


@pytest.mark.parametrize("reader", [read_jsonl, read_csv, read_text])
def test_a_few_long_records_leave_no_chunk_empty(tmp_path, reader):
    sizes = list(map(len, blocks(reader(write(tmp_path / "a", f'{{"n": "{"x" * 5000}"}}\n' * 20)))))
    assert set(sizes) == {1}


def test_a_large_file_has_chunks_of_megabytes(tmp_path):
    with open(tmp_path / "a", "wb") as file:
        file.truncate(1 << 32)
    assert len(open_chunks(read_jsonl(tmp_path / "a"))) == (1 << 32) // LARGE_CHUNK_BYTES
    assert len(open_chunks(read_jsonl(tmp_path / "a"), Setting(largest_chunk=1 << 18))) == 1 << 14


def test_small_files_are_packed(tmp_path):
    for number in range(3000):
        write(tmp_path / f"{number:04}.txt", f"{number}\n")
    read = blocks(read_text(tmp_path))
    assert len(read) < 600
    assert [record["text"] for block in read for record in block.records()] == list(map(str, range(3000)))
    assert len(read_text(tmp_path).source.freeze(Setting())) < 3000 * 20


@pytest.mark.parametrize("reader", [read_jsonl, read_csv, read_text])
def test_resuming_late_in_a_file_reads_nothing_before_that(tmp_path, reader, bytes_read):
    source = reader(write(tmp_path / "a", LINE * 500_000)).source
    listing = source.freeze(Setting())
    bytes_read.clear()
    chunks = source.open(listing, Setting(), verify=True)
    assert len(chunks.read(next(chunks.split(len(chunks) * 9 // 10))))
    assert len(bytes_read) == 1
    assert bytes_read[0] < 150_000


def test_numbering_the_lines_of_many_errors_takes_one_pass(tmp_path, bytes_read):
    path = write(tmp_path / "a", (LINE * 999 + "bad\n") * 400)
    read = blocks(read_jsonl(path, chunk_bytes=200_000))
    assert [bad.line for block in read for bad in block.bad] == list(range(1000, 400_001, 1000))
    assert sum(bytes_read) < 3 * path.stat().st_size


def test_files_that_arrive_after_the_freeze_are_not_read(tmp_path):
    source = read_jsonl(write(tmp_path / "b.jsonl", LINE).parent).source
    listing = source.freeze(Setting())
    write(tmp_path / "a.jsonl", LINE)
    assert read_all(source, listing, verify=True) == [{"n": 1}]


@pytest.mark.parametrize(("change", "word"), [(rewrite_at_the_same_size, "changed"), (os.unlink, "vanished")])
class TestAListedFileThatChanged:
    def test_is_found_on_resuming(self, tmp_path, change, word):
        source = read_jsonl(write(tmp_path / "a.jsonl", LINE)).source
        listing = source.freeze(Setting())
        change(tmp_path / "a.jsonl")
        with pytest.raises(InputChangedError, match=rf"a\.jsonl has {word}"):
            source.open(listing, Setting(), verify=True)

    @pytest.mark.parametrize("reader", [read_jsonl, read_csv, read_files])
    @pytest.mark.parametrize("name", ["a", "a.gz"])
    def test_is_found_while_it_is_read(self, tmp_path, change, word, reader, name):
        data = (LINE * 9).encode()
        source = reader(write(tmp_path / name, gzip.compress(data, 0) if name == "a.gz" else data)).source
        listing = source.freeze(Setting())
        change(tmp_path / name)
        with pytest.raises(InputChangedError, match=word):
            read_all(source, listing, verify=False)


def test_files_that_other_runs_took_are_left_out_unless_they_changed(tmp_path):
    write(tmp_path / "same.jsonl", LINE)
    write(tmp_path / "changed.jsonl", LINE)
    source = read_jsonl(tmp_path, only_new=True).source
    taken = set(source.identities(source.freeze(Setting())))
    assert read_all(source, source.freeze(Setting(), taken), verify=True) == []
    rewrite_at_the_same_size(tmp_path / "changed.jsonl")
    write(tmp_path / "new.jsonl", '{"n": 3}')
    assert read_all(source, source.freeze(Setting(), taken), verify=True) == [{"n": 2}, {"n": 3}]


def test_a_file_is_the_same_by_whatever_path_it_is_reached(tmp_path, monkeypatch):
    path = write(tmp_path / "in" / "a.jsonl", LINE)
    monkeypatch.chdir(tmp_path)
    sources = [read_jsonl(way).source for way in [path, "in", "./in/", "*/*.jsonl", "in/../in/a.jsonl"]]
    assert len({tuple(source.identities(source.freeze(Setting()))) for source in sources}) == 1


def test_a_chmod_or_a_new_link_is_no_change(tmp_path):
    source = read_jsonl(path := write(tmp_path / "a.jsonl", LINE)).source
    listing = source.freeze(Setting())
    change_mode_and_link(path)
    assert read_all(source, listing, verify=True) == [{"n": 1}]


def test_a_rewrite_is_found_in_an_input_too_large_to_digest(tmp_path, monkeypatch):
    monkeypatch.setattr(file_source, "DIGESTED_BYTES", 0)
    source = read_jsonl(path := write(tmp_path / "a.jsonl", LINE)).source
    listing = source.freeze(Setting())
    rewrite_at_the_same_size(path)
    with pytest.raises(InputChangedError, match="may have changed"):
        source.open(listing, Setting(), verify=True)


def test_only_new_takes_a_rewritten_file_again_but_not_one_with_a_new_mode(tmp_path, monkeypatch):
    monkeypatch.setattr(file_source, "DIGESTED_BYTES", 0)
    path = write(tmp_path / "in" / "a.jsonl", LINE)
    pipe = read_jsonl(path.parent, only_new=True).write_jsonl()

    def night(name):
        return [record["n"] for record in pipe.run(workers=0, workspace=tmp_path / "w", run_id=name)]

    assert night("monday") == [1]
    change_mode_and_link(path)
    assert night("tuesday") == []
    rewrite_at_the_same_size(path)
    assert night("wednesday") == [2]


def test_a_rerun_gets_its_own_files_even_after_a_chmod(tmp_path):
    source = read_jsonl(write(tmp_path / "a.jsonl", LINE).parent, only_new=True).source
    taken = set(source.identities(source.freeze(Setting())))
    change_mode_and_link(tmp_path / "a.jsonl")
    write(tmp_path / "later.jsonl", '{"n": 2}')
    listing = source.freeze_again(Setting(), taken)
    assert (read_all(source, listing, verify=True), len(source.identities(listing))) == ([{"n": 1}], len(taken))


def test_files_that_were_taken_and_not_touched_since_are_not_opened(tmp_path, monkeypatch):
    source = read_jsonl(write(tmp_path / "a.jsonl", LINE), only_new=True).source
    taken = set(source.identities(source.freeze(Setting())))
    monkeypatch.setattr(LocalStorage, "open", None)
    assert source.identities(source.freeze(Setting(), taken)) == []
