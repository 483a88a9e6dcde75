"""The requests for each chunk, as docs/deployment.md describes them."""

import json
import random
from collections import Counter

import pytest

from airflow_pipeplugin import Job, read_jsonl
from airflow_pipeplugin.state.storage import Storage

CHUNK = 256 << 10


def requests_for(s3, chunks, shards):
    s3.reset()
    line = len(json.dumps({"text": "0" * 1000})) + 1
    texts = (random.Random(n).randbytes(500).hex() for n in range(chunks * CHUNK // line))
    Storage.at(s3.url).write("in.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in texts).encode())
    job = Job("copy", commit_every=3600)
    pipe = read_jsonl(f"{s3.url}/in.jsonl", chunk_bytes=CHUNK).dedup("text").write_parquet(f"{s3.url}/out")
    job.init.add("out", pipe, shards=shards, workers=0)
    s3.requests.clear()
    job.run(workspace=f"{s3.url}/workspace")
    return Counter(request.method for request in s3.requests)


@pytest.mark.parametrize(
    ("shards", "documented"),
    [(1, {"GET": 2, "HEAD": 1, "PUT": 1, "DELETE": 1}), (2, {"GET": 3, "HEAD": 2, "PUT": 2, "DELETE": 2})],
)
def test_a_chunk_costs_no_more_requests_than_documented(s3, shards, documented):
    extra = requests_for(s3, 24, shards) - requests_for(s3, 4, shards)
    assert extra["GET"] >= 20
    assert {method: count for method, count in extra.items() if round(count / 20) > documented[method]} == {}
