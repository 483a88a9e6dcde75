"""Lines of a large plain file are counted only for a record whose place is shown."""

import pytest

from airflow_pipeplugin import from_items, mix
from airflow_pipeplugin.data.sources.ranges import RangeReader
from tests.support.pipes import jsonl, numbered, setting_in, write

ROUTES = {
    "plain": lambda pipe: pipe,
    "staged": lambda pipe: pipe.dedup("n").shuffle(),
    "mixed": lambda pipe: mix([pipe.shuffle(), from_items([{"n": -1}])]),
    "mixed and staged": lambda pipe: mix([mix([pipe]), from_items([{"n": -1}])]).shuffle().dedup("n"),
}


@pytest.fixture(params=ROUTES)
def pipe(request, tmp_path):
    return ROUTES[request.param](jsonl(tmp_path / "in.jsonl", numbered(90), chunk_bytes=100))


def test_no_line_is_counted_while_all_goes_well(pipe, tmp_path, monkeypatch):
    monkeypatch.setattr(RangeReader, "_locate", lambda *_: pytest.fail("lines were counted"))
    assert len(write(pipe.write_jsonl(), setting_in(tmp_path))) >= 90


def test_a_rejected_record_has_its_real_place(pipe, tmp_path):
    pipe = pipe.map(lambda record: {"n": 1 / (record["n"] - 70)}).skip_errors(1).write_jsonl()
    (rejected,) = write(pipe, setting_in(tmp_path), stops=[3, 12], workers=[0, 2]).rejected
    assert (rejected.file, rejected.line) == (str(tmp_path / "in.jsonl"), 71)


def test_a_record_that_the_sink_refuses_has_its_real_place(pipe, tmp_path):
    pipe = pipe.map(lambda record: {"n": object() if record["n"] == 70 else 1})
    with pytest.raises(ValueError, match=r"in\.jsonl, line 71\b"):
        write(pipe.write_parquet(), setting_in(tmp_path))
