"""Chunks whose size depends on what the input holds."""

import gzip
import json

import pytest

from airflow_pipeplugin import read_jsonl
from tests.support.pipes import drive, setting_in


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
@pytest.mark.parametrize(("fields", "fewest", "most"), [(31, 200, 1000), (64, 50, 300), (1000, 14, 80)])
def test_wide_records_go_to_parquet_in_fewer_chunks(name, fields, fewest, most, tmp_path):
    records = [{f"c{field}": row * field for field in range(fields)} for row in range(600)]
    data = "".join(json.dumps(record) + "\n" for record in records).encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    pipe = read_jsonl(tmp_path / name).map(dict).write_parquet()
    chunks, dataset = drive(pipe.open, setting_in(tmp_path), stops=[5], finish=lambda stream: stream.publish())
    assert fewest <= len(chunks) <= most
    assert list(dataset) == records
