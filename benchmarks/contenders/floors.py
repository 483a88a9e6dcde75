"""What the libraries and the user's functions cost by themselves, in bare loops with no checks, order or resume.

These are not peers. They show how much of our time is our own.
"""

import ctypes
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from glob import glob
from itertools import cycle, islice
from typing import Any

from benchmarks.contenders import hide
from benchmarks.contenders.prepare import WORKERS, clean, clean_table, keep


@contextmanager
def in_forks(work: Callable[[int], None]) -> Iterator[None]:
    from multiprocessing import get_context

    processes = [get_context("fork").Process(target=work, args=(rank,)) for rank in range(WORKERS)]
    for process in processes:
        process.start()
    yield
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes):
        raise RuntimeError("a process failed")


def prepare(source: str, out: str, variant: str = "") -> None:
    """Each process decodes its own files, calls the functions and writes one Parquet file, which it does not sync."""
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"
    hide("pandas")
    import msgspec
    import pyarrow as pa
    import pyarrow.json
    import pyarrow.parquet as pq

    def with_dicts(data: bytes) -> Any:
        records = msgspec.json.Decoder().decode_lines(data)
        return pa.Table.from_pylist([clean(record) for record in records if keep(record)])

    def with_arrow(data: bytes) -> Any:
        options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data))
        return clean_table(pyarrow.json.read_json(pa.BufferReader(data), options))

    def work(rank: int) -> None:
        writer, numbers = None, ["id", "size"]
        for path in sorted(glob(f"{source}/*"))[rank::WORKERS]:
            with open(path, "rb") as file:
                while data := file.read(2 << 20) + file.readline():
                    table = with_arrow(data) if variant else with_dicts(data)
                    writer = writer or pq.ParquetWriter(
                        f"{out}/parquet/{rank}.parquet", table.schema, use_dictionary=numbers, write_statistics=numbers
                    )
                    writer.write_table(table)
        if writer:
            writer.close()

    os.makedirs(f"{out}/parquet")
    mmap_threshold, trim_threshold = -3, -1  # so that glibc reuses freed blocks, as in our workers
    ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
    ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
    with in_forks(work):
        pass


def feed(kind: str, batches: int) -> dict[str, float]:
    """Each process seeds, fetches and stacks half of the batches, and sends none. The parent reads tensors."""
    import random

    import numpy as np
    import torch

    from benchmarks.contenders.feed import BATCH, Samples, consume, joined_collate, numpy_collate

    samples = Samples(kind, batches)
    values, labels = numpy_collate([samples[index] for index in range(BATCH)])

    def work(rank: int) -> None:
        buffers = cycle([np.empty_like(values), np.empty_like(values)])  # one to fill while the other is being read
        for number in range(rank, batches, WORKERS):
            random.seed(number), np.random.seed(number), torch.default_generator.manual_seed(number)
            items = [samples[index] for index in order[number].tolist()]
            if kind == "small":
                joined_collate(items)
            else:
                np.stack([value for value, _ in items], out=next(buffers))

    start = time.perf_counter()
    order = np.random.default_rng(0).permutation(len(samples)).reshape(-1, BATCH)
    with in_forks(work):
        consume((torch.from_numpy(values), torch.from_numpy(labels)) for _ in range(batches))
    return {"seconds": time.perf_counter() - start}


def set_checkpoint(kind: str, out: str) -> dict[str, float]:
    """One look at each member, without comparing any, and a durable file of the step's number."""
    import pickle

    from benchmarks.contenders.checkpoint import change, initial, save_durably, time_steps

    value, members = initial(kind), [()]

    def step(number: int) -> None:
        change(value, number)
        members[0] = tuple(value)
        save_durably(pickle.dump, number, out)

    return {"seconds": time_steps(step)["seconds"]}


def plain_map(source: str, kind: str, out: str) -> None:
    """One process, with the standard library's readers and pyarrow's writer."""
    hide("pandas")
    import csv
    import gzip
    import json

    import pyarrow as pa
    import pyarrow.parquet as pq

    from benchmarks.contenders.wide import Record, tag

    def read(path: str) -> Iterator[Record]:
        if kind == "parquet":
            for batch in pq.ParquetFile(path).iter_batches(2000):
                yield from batch.to_pylist()
            return
        with (gzip.open if path.endswith(".gz") else open)(path, "rt") as file:
            if kind == "text":
                yield from ({"text": line.rstrip("\n")} for line in file)
            else:
                yield from csv.DictReader(file) if kind == "csv" else map(json.loads, file)

    records = (tag(record) for name in sorted(os.listdir(source)) for record in read(f"{source}/{name}"))
    table = pa.Table.from_pylist(list(islice(records, 2000)))
    with pq.ParquetWriter(f"{out}/out.parquet", table.schema) as writer:
        while table:
            writer.write_table(table)
            table = pa.Table.from_pylist(list(islice(records, 2000)), table.schema)
