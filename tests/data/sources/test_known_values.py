"""Public data sets, read by real workers in tiny chunks, against the standard library and their known counts."""

import csv
import json
from contextlib import closing

import pytest

from airflow_pipeplugin import read_csv, read_jsonl, read_text
from airflow_pipeplugin.data.stream import Setting

pytestmark = pytest.mark.parametrize(("workers", "size"), [(1, 4999), (2, 997), (3, 2003)])


def run(pipe, workers):
    with closing(pipe.open(Setting(workers=workers))) as stream:
        return list(stream)


def test_banking77(public_data, workers, size):
    pipe = read_csv(public_data / "banking77_train.csv", chunk_bytes=size)
    rows = run(pipe, workers)
    with open(public_data / "banking77_train.csv", newline="", encoding="utf-8") as file:
        assert rows == list(csv.DictReader(file))
    assert len(rows) == 10_003
    assert len({row["category"] for row in rows}) == 77
    assert sum("\n" in row["text"] for row in rows) == 10
    assert len(run(pipe.dedup(lambda row: row["text"].strip().lower()), workers)) == 9_999


def test_gsm8k(public_data, workers, size):
    problems = run(read_jsonl(public_data / "gsm8k_train.jsonl", chunk_bytes=size * 4), workers)
    assert problems == list(map(json.loads, (public_data / "gsm8k_train.jsonl").read_bytes().splitlines()))
    assert len(problems) == 7_473
    assert sum("\u2028" in problem["question"] + problem["answer"] for problem in problems) == 1


def test_shakespeare(public_data, workers, size):
    pipe = read_text(public_data / "shakespeare.txt", chunk_bytes=size)
    lines = [line["text"] for line in run(pipe, workers)]
    assert lines == (public_data / "shakespeare.txt").read_text().splitlines()
    assert (len(lines), sum(bool(line.strip()) for line in lines)) == (40_000, 32_777)
    assert len(run(pipe.filter(lambda line: line["text"].strip()).dedup("text"), workers)) == 25_721
