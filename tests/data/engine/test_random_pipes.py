"""Random pipes, interrupted at random, against the same work in plain Python."""

import gzip
import json
import random
from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_pipeplugin import Pipe, from_items, mix, read_jsonl, read_parquet
from tests.support.pipes import feed, jsonl, plain, setting_in, write, write_in_shards


def fragile(record):
    if record["n"] % 11 == 3:
        raise ValueError("unlucky")
    return record


def triple(record):
    record["n"] = record["n"] * 3 % 101  # in place, as users do
    return record


def copies(record):
    return [{"n": record["n"] + offset} for offset in range(record["n"] % 3)]


def groups(values, size, whole_only):
    found = [values[start : start + size] for start in range(0, len(values), size)]
    return [group for group in found if len(group) == size or not whole_only]


def checksum(values):
    return {"n": sum((place + 1) * int(value) for place, value in enumerate(values)) % 101}


@dataclass
class Case:
    """A pipe, and the records that it must give."""

    pipe: Pipe
    records: list


def add_stage(case, rng, kind):
    pipe, records, size = case.pipe, case.records, rng.randint(1, 7)
    values = [record["n"] for record in records]
    match kind:
        case "map":
            return Case(pipe.map(triple), [triple(dict(record)) for record in records])
        case "filter":
            return Case(pipe.filter(lambda r: r["n"] % 4), [r for r in records if r["n"] % 4])
        case "flat_map":
            return Case(pipe.flat_map(copies), [copy for record in records for copy in copies(record)])
        case "map_batches":
            shifted = pipe.map_batches(lambda batch: {"n": [n + 1 for n in batch["n"]]}, size=size)
            return Case(shifted, [{"n": n + 1} for n in values])
        case "arrow":
            return Case(pipe.map_batches(lambda table: table, format="arrow"), records)
        case "fragile":
            return Case(pipe.map(fragile).skip_errors(10**6), [r for r in records if r["n"] % 11 != 3])
        case "dedup":
            return Case(pipe.dedup("n"), [{"n": n} for n in dict.fromkeys(values)])
        case "take":
            count = rng.randint(0, len(records) + 2)
            return Case(pipe.take(count), records[:count])
        case "batch":
            drop = rng.random() < 0.5
            summed = pipe.batch(size, drop_last=drop).map(lambda batch: checksum(batch["n"]))
            return Case(summed, list(map(checksum, groups(values, size, drop))))
        case "pack":
            packed = pipe.map(lambda r: {"ids": [r["n"]] * (r["n"] % 5)}).pack("ids", size)
            tokens = [n for n in values for _ in range(n % 5)]
            return Case(packed.map(lambda r: checksum(r["ids"])), list(map(checksum, groups(tokens, size, True))))
    raise AssertionError(kind)


SHARDABLE = ["map", "filter", "flat_map", "map_batches", "arrow", "fragile", "dedup"]
ORDERED = [*SHARDABLE, "take", "batch", "pack"]


def source(rng, folder):
    records = [{"n": rng.randrange(60)} for _ in range(rng.choice([0, 1, 30, 90]))]
    path, size = folder / f"{rng.random()}.jsonl", rng.choice([25, 120, 5000])
    match rng.choice(["items", "jsonl", "jsonl", "gzip", "parquet"]):
        case "items":
            return Case(from_items(records), records)
        case "gzip":
            path = path.with_suffix(".jsonl.gz")
            path.write_bytes(gzip.compress("".join(json.dumps(record) + "\n" for record in records).encode()))
            return Case(read_jsonl(path, chunk_bytes=size), records)
        case "parquet":
            path = path.with_suffix(".parquet")
            pq.write_table(pa.Table.from_pylist(records, pa.schema([("n", pa.int64())])), path, row_group_size=9)
            return Case(read_parquet(path), records)
    return Case(jsonl(path, records, chunk_bytes=size), records)


def random_case(rng, folder, kinds):
    case = source(rng, folder)
    for kind in rng.choices(kinds, k=rng.randint(0, 4)):
        case = add_stage(case, rng, kind)
    return case


def interruptions(rng):
    return {"stops": [rng.randint(0, 12) for _ in range(4)], "workers": rng.choices([0, 0, 0, 1, 2, 3], k=5)}


def counted(records):
    return Counter(record["n"] for record in records)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_pipe_equals_plain_python(seed, tmp_path):
    rng = random.Random(seed)
    case = random_case(rng, tmp_path, ORDERED)
    assert feed(case.pipe, **interruptions(rng)) == case.records
    dataset = write(case.pipe.write_jsonl(), setting_in(tmp_path), **interruptions(rng))
    assert list(dataset) == case.records
    assert dataset.rejected == write(case.pipe.write_jsonl(), setting_in(tmp_path / "calm")).rejected


@pytest.mark.parametrize("seed", range(40))
def test_random_shuffles_and_mixes_give_each_record_once_and_resume_exactly(seed, tmp_path):
    rng = random.Random(seed)
    case = random_case(rng, tmp_path, ORDERED)
    for _ in range(rng.randint(1, 2)):
        if rng.random() < 0.5:
            other = random_case(rng, tmp_path, ORDERED)
            case = Case(mix([case.pipe, other.pipe], weights=[1, rng.choice([0.1, 3])]), case.records + other.records)
        else:
            case = Case(case.pipe.shuffle(window=rng.choice([None, 1, 3])), case.records)
        case = add_stage(case, rng, rng.choice(SHARDABLE))
    assert counted(case.pipe) == counted(case.records)

    pipe = add_stage(case, rng, rng.choice(ORDERED)).pipe.map(lambda record: {**record, "draw": random.random()})
    calm = plain(list(pipe))
    assert feed(pipe, **interruptions(rng)) == calm
    assert feed(pipe, setting_in(tmp_path / "feed"), **interruptions(rng)) == calm
    written = write(pipe.write_jsonl(), setting_in(tmp_path / "calm"))
    resumed = write(pipe.write_jsonl(), setting_in(tmp_path), **interruptions(rng))
    assert (list(resumed), resumed.rejected) == (list(written), written.rejected)


@pytest.mark.parametrize("seed", range(20))
def test_random_shards_equal_one_task(seed, tmp_path):
    rng = random.Random(seed)
    case = random_case(rng, tmp_path, [*SHARDABLE, "dedup"])
    pipe = case.pipe.map(lambda record: {**record, "draw": random.random()}).write_parquet()
    whole = write(pipe, setting_in(tmp_path / "whole"))
    sharded = write_in_shards(pipe, setting_in(tmp_path), rng.choice([2, 3, 5]), stops=[1, 2], workers=[0, 0, 2])
    assert [record["n"] for record in sharded] == [record["n"] for record in case.records]
    assert (list(sharded), sharded.rejected) == (list(whole), whole.rejected)
