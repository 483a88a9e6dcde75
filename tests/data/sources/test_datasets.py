"""Reading what our own sinks wrote."""

import pytest

from airflow_pipeplugin import Blob, read_jsonl, read_parquet
from airflow_pipeplugin.data.sinks.base import JsonlSink, ParquetSink
from airflow_pipeplugin.data.stream import Setting
from tests.data.sources.helpers import records, write
from tests.support import sinks

formats = pytest.mark.parametrize(("sink", "reader"), [(ParquetSink, read_parquet), (JsonlSink, read_jsonl)])


@formats
@pytest.mark.parametrize("rows", [[], [{"n": 1}, {"n": 2}]])
def test_a_dataset_is_read_by_itself_by_a_blob_or_by_any_folder_above_it(tmp_path, sink, reader, rows):
    dataset = sinks.write(sink(str(tmp_path / "all" / "out")), [rows], tmp_path / "workspace")
    for path in [dataset, Blob("b"), dataset.url, tmp_path / "all", f"{tmp_path}/all/*"]:
        assert records(reader(path), Setting(blobs={"b": dataset})) == rows


@formats
def test_only_the_files_of_the_current_version_are_read(tmp_path, sink, reader):
    dataset = sinks.write(sink(str(tmp_path / "out")), [[{"n": 1}]], tmp_path / "workspace")
    [name] = dataset.names()
    write(tmp_path / "out" / f"next-{name}", dataset.storage.read(name))
    assert records(reader(tmp_path / "out")) == [{"n": 1}]


def test_a_dataset_of_another_format_inside_the_input_is_not_input(tmp_path):
    write(tmp_path / "data" / "a.jsonl", '{"n": 1}')
    sinks.write(ParquetSink(str(tmp_path / "data" / "out")), [[{"n": 2}]], tmp_path / "workspace")
    assert records(read_jsonl(tmp_path / "data")) == [{"n": 1}]


def test_datasets_keep_their_places_in_a_list(tmp_path):
    b, a = (sinks.write(ParquetSink(str(tmp_path / name)), [[{"in": name}]], tmp_path / "w", run=name) for name in "ba")
    assert records(read_parquet([b, a])) == [{"in": "b"}, {"in": "a"}]


def test_a_missing_part_is_an_error(tmp_path):
    dataset = sinks.write(ParquetSink(str(tmp_path / "out")), [[{"n": 1}]], tmp_path / "workspace")
    dataset.storage.delete(*dataset.names())
    with pytest.raises(FileNotFoundError, match="has vanished"):
        records(read_parquet(tmp_path / "out"))


def test_a_part_that_was_only_widened_is_not_new(tmp_path):
    sink, source = ParquetSink(str(tmp_path / "out")), read_parquet(tmp_path / "out", only_new=True).source
    sinks.write(sink, [[{"n": 1}]], tmp_path / "workspace", run="monday", add=True)
    taken = set(source.identities(source.freeze(Setting())))
    sinks.write(sink, [[{"n": 2, "late": "x"}]], tmp_path / "workspace", run="tuesday", add=True)
    chunks = source.open(source.freeze(Setting(), taken), Setting(), verify=True)
    assert [row for n in range(len(chunks)) for row in chunks.read(next(chunks.split(n))).records()] == [
        {"n": 2, "late": "x"}
    ]


@pytest.mark.parametrize("pattern", ["", "/*", "/**/*.jsonl"])
def test_a_pipe_that_writes_below_its_input_does_not_read_its_own_output(tmp_path, pattern):
    folder = write(tmp_path / "data" / "a.jsonl", '{"n": 1}').parent
    pipe = read_jsonl(f"{folder}{pattern}").write_jsonl(folder / "out")
    assert [len(pipe.run(workers=0, workspace=tmp_path / "w")) for _ in range(2)] == [1, 1]
    (folder / "a.jsonl").unlink()
    with pytest.raises(FileNotFoundError):
        pipe.run(workers=0, workspace=tmp_path / "w")


def test_a_pipe_may_read_its_own_folder_by_naming_it(tmp_path):
    new, out = write(tmp_path / "a.jsonl", '{"n": 1}'), tmp_path / "out"
    read_jsonl(new).write_jsonl(out).run(workers=0, workspace=tmp_path / "w")
    assert len(read_jsonl([out, new]).write_jsonl(out).run(workers=0, workspace=tmp_path / "w")) == 2


def test_a_file_that_was_put_into_a_datasets_folder_is_named_in_the_log(tmp_path, caplog):
    sinks.write(JsonlSink(str(tmp_path / "out")), [[{"n": 1}]], tmp_path / "workspace")
    write(tmp_path / "out" / "mine.jsonl", '{"n": 2}')
    assert records(read_jsonl(tmp_path / "out")) == [{"n": 1}]
    assert "mine.jsonl" in caplog.text
