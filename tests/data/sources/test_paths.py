import gzip
import os

import pytest

from airflow_pipeplugin import Blob, read_files, read_jsonl, read_text
from airflow_pipeplugin.data.stream import Setting
from tests.data.sources.helpers import records, write


@pytest.fixture
def tree(tmp_path):
    """Makes files that hold their own names."""

    def make(*names):
        for name in names:
            write(tmp_path / name, name)
        return tmp_path

    return make


def texts(path, setting=None):
    return [record["text"] for record in records(read_text(path), setting)]


def test_a_folder_is_read_at_any_depth_in_the_order_of_its_paths(tree):
    assert texts(tree("b.txt", "a/z.txt", "c", "a.txt")) == ["a.txt", "a/z.txt", "b.txt", "c"]


@pytest.mark.parametrize("pattern", ["", "/", "/**", "/**/*"])
def test_hidden_files_and_markers_are_not_data(tree, pattern):
    folder = tree("__init__.py", "a.txt", ".DS_Store", "._a.txt", ".git/config", "_SUCCESS", "__MACOSX/a.txt")
    assert texts(f"{folder}{pattern}") == ["__init__.py", "a.txt"]


def test_a_hidden_file_is_read_when_it_is_named(tree):
    assert texts(tree(".env") / ".env") == [".env"]


def test_a_folders_files_of_other_formats_are_left_out_and_named_in_the_log(tmp_path, caplog):
    for name in ["a.jsonl", "B.JSONL", "c.ndjson"]:
        write(tmp_path / name, '{"n": 1}')
    write(tmp_path / "README.md", "# Data")
    assert len(records(read_jsonl(tmp_path))) == 3
    assert "README.md" in caplog.text


def test_data_whose_name_shows_no_format_is_read_beside_data_whose_name_does(tmp_path):
    for name in ["a.jsonl", "b.JSON", "c.jsonl.1", "part-00000", "events.2026-03-01"]:
        write(tmp_path / name, '{"n": 1}')
    write(tmp_path / "d.gz", gzip.compress(b'{"n": 1}'))
    assert len(records(read_jsonl(tmp_path))) == 6


@pytest.mark.parametrize("name", ["a.jsonl.tmp", "a.jsonl.bak", "a.jsonl~", "a.jsonl.md5", "LICENSE", "_started_7"])
def test_copies_checksums_and_files_on_their_way_are_not_data(tmp_path, name):
    write(tmp_path / name, '{"n": 2}')
    assert records(read_jsonl(tmp_path, only_new=True)) == []
    write(tmp_path / "a.jsonl", '{"n": 1}')
    assert records(read_jsonl(tmp_path)) == [{"n": 1}]


@pytest.mark.parametrize("name", ["b.txt", "b.log", "b.jsonl.zip"])
def test_a_file_that_may_be_data_is_not_passed_over(tmp_path, name):
    write(tmp_path / name, '{"n": 2}')
    assert records(read_jsonl(tmp_path)) == [{"n": 2}]
    write(tmp_path / "a.jsonl", '{"n": 1}')
    with pytest.raises(ValueError, match=rf"holds {name} beside .*/\*\* for all"):
        records(read_jsonl(tmp_path))


def test_a_glob_with_an_extension_matches_the_folders_that_spark_names_so(tree):
    assert texts(f"{tree('a.txt/part-0', 'b.txt')}/*.txt") == ["a.txt/part-0", "b.txt"]


def test_a_named_pipe_is_not_taken_for_an_empty_file(tmp_path):
    os.mkfifo(tmp_path / "a")
    with pytest.raises(ValueError, match="is a pipe"):
        texts(tmp_path / "a")


def test_files_without_extensions_are_all_read(tmp_path):
    write(tmp_path / "part-00000", '{"n": 1}')
    assert records(read_jsonl(tmp_path)) == [{"n": 1}]


def test_a_list_is_sorted_and_a_file_is_read_once(tree):
    folder = tree("a.txt", "b.txt", "c.md")
    assert texts([folder / "c.md", f"{folder}/*.txt", folder / "a.txt"]) == ["a.txt", "b.txt", "c.md"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.txt", ["a.txt", "a[1].txt"]),
        ("a[1].txt", ["a[1].txt"]),
        ("[ab].txt", ["a.txt"]),
        ("*/b.txt", ["x1/b.txt"]),
        ("**/c.txt", ["x2/y/c.txt"]),
        ("x*", ["x1/b.txt", "x2/y/c.txt"]),
        ("x?/", ["x1/b.txt", "x2/y/c.txt"]),
        ("*", ["a.txt", "a[1].txt", "x1/b.txt", "x2/y/c.txt"]),
    ],
)
def test_a_glob_matches_files_and_folders(tree, monkeypatch, pattern, expected):
    monkeypatch.chdir(tree("a.txt", "a[1].txt", "x1/b.txt", "x2/y/c.txt"))
    assert texts(pattern) == expected


def test_a_glob_may_start_in_a_folder_with_brackets_in_its_name(tree):
    assert texts(f"{tree('run [old]/a.txt')}/run [old]/*.txt") == ["run [old]/a.txt"]


@pytest.mark.parametrize(("name", "message"), [("*.csv", "no file matches"), ("b", "not exist"), ("e", "no files")])
def test_a_path_that_gives_no_file_is_an_error(tree, name, message):
    (tree("a.txt") / "e").mkdir()
    with pytest.raises(FileNotFoundError, match=message):
        texts([tree() / "a.txt", tree() / name])


def test_an_empty_folder_has_nothing_new(tmp_path):
    assert records(read_text(tmp_path, only_new=True)) == []


def test_templates_are_filled_in_but_paths_from_blobs_are_not(tree):
    folder = tree("monday.txt", "{{ ds }}.md")
    setting = Setting(render=lambda path: path.replace("{{ ds }}", "monday"), blobs={"b": [folder / "{{ ds }}.md"]})
    assert texts([f"{folder}/{{{{ ds }}}}.txt", Blob("b")], setting) == ["monday.txt", "{{ ds }}.md"]


def test_a_blob_that_holds_no_path_is_named():
    with pytest.raises(TypeError, match=r"'model'.* must hold a path"):
        texts(Blob("model"), Setting(blobs={"model": 3}))


def test_an_empty_path_is_not_the_working_folder():
    with pytest.raises(ValueError, match="is empty"):
        texts("")


def test_a_file_url_is_a_path(tree):
    assert texts((tree("a.txt") / "a.txt").as_uri()) == ["a.txt"]


def test_what_is_no_path_is_refused_when_the_pipe_is_built():
    with pytest.raises(TypeError, match="not None"):
        read_text(None)


def test_read_files_gives_each_files_path_and_bytes(tmp_path):
    contents = {"a.gz": b"\x1f\x8b\0", "empty": b"", "large": os.urandom(100_000)}
    expected = [{"path": str(write(tmp_path / name, data)), "data": data} for name, data in contents.items()]
    assert records(read_files(tmp_path)) == expected


@pytest.mark.parametrize("path", ["{{ ds }}.txt", "{{ ds }}/*.txt"])
def test_iterating_over_a_templated_path_says_that_only_a_run_fills_it_in(tmp_path, path):
    with pytest.raises(FileNotFoundError, match="Only a run fills in a template"):
        list(read_text(tmp_path / path))
