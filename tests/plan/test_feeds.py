from functools import partial
from pathlib import Path

import pytest

from airflow_pipeplugin import Blob, Job, from_items, read_jsonl
from airflow_pipeplugin.steps import Op, Serial
from tests.support.steps import codes, write

RECORDS = [{"n": 1}, {"n": 2}]
CORPUS = read_jsonl(Blob("corpus"))
SPLITS = CORPUS.split("n", everything=1.0)
OUT = Path("out")


def blob_in_the_body(ctx):
    return list(ctx.feed(read_jsonl(Blob("corpus"))))


def pipe_in_a_global(ctx):
    return list(ctx.feed(CORPUS))


def pipe_in_a_global_whose_name_a_comprehension_uses(ctx):
    return [CORPUS for CORPUS in ctx.feed(CORPUS)]  # noqa: C416


def split_in_a_global(ctx):
    return list(ctx.feed(SPLITS["everything"]))


def with_closure(pipe):
    def pipe_in_a_closure(ctx):
        return list(ctx.feed(pipe))

    return pipe_in_a_closure


def given_pipe(ctx, pipe):
    return list(ctx.feed(pipe))


@pytest.mark.parametrize(
    "reader",
    [
        Op(blob_in_the_body, outputs="seen"),
        Op(pipe_in_a_global, outputs="seen"),
        Op(pipe_in_a_global_whose_name_a_comprehension_uses, outputs="seen"),
        Op(split_in_a_global, outputs="seen"),
        Op(with_closure(CORPUS), outputs="seen"),
        Op(given_pipe, outputs="seen", pipe=CORPUS),
        Op(partial(given_pipe, pipe=CORPUS), outputs="seen"),
    ],
)
def test_a_blob_in_a_fed_pipe_is_an_input(reader, tmp_path):
    job = Job("j")
    job.download.add("seen", reader)
    assert codes(job) == ["undefined-blob"]
    job.init.add("corpus", from_items(RECORDS).write_jsonl())
    assert job.run(workspace=tmp_path)["seen"] == RECORDS


def test_a_blob_in_a_fed_pipe_may_come_from_an_earlier_op(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"n": 1}')
    job = Job("j", params={"corpus": "stale.jsonl"})
    job.download.add("seen", Serial(write("corpus", tmp_path / "a.jsonl"), Op(blob_in_the_body, outputs="seen")))
    assert job.run(workspace=tmp_path / "workspace")["seen"] == [{"n": 1}]


def path_in_the_body(ctx):
    return list(ctx.feed(read_jsonl(["other", "out/*.jsonl"])))


def path_in_a_global(ctx):
    return list(ctx.feed(read_jsonl(OUT)))


def path_in_a_local(ctx):
    OUT = "other"
    return list(ctx.feed(read_jsonl(OUT).map(lambda record: record["out"])))


@pytest.mark.parametrize(
    ("reader", "waits"),
    [
        (path_in_the_body, True),
        (path_in_a_global, True),
        (with_closure(read_jsonl("out")), True),
        (path_in_a_local, False),
    ],
)
def test_feeding_a_sinks_path_is_an_edge(reader, waits):
    job = Job("j")
    job.init.add("writer", from_items(RECORDS).write_jsonl("out"))
    job.init.task(reader, name="reader")
    assert job.check().tasks["init.reader"].upstream == ["init.writer"] * waits
