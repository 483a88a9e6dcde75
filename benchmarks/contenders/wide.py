"""Each feature of ours on a folder of files, and a plain one-process script to set the scale."""

import os
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

Record = dict[str, Any]


def tag(record: Record) -> Record:
    return {**record, "fields": len(record)}


def plain(source: str, kind: str, out: str) -> dict[str, int]:
    """The standard library's readers, and pyarrow's writer."""
    import csv
    import gzip
    import json

    import pyarrow as pa
    import pyarrow.parquet as pq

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
    table, count = pa.Table.from_pylist(list(islice(records, 2000))), 0
    with pq.ParquetWriter(f"{out}/out.parquet", table.schema) as writer:
        while table:
            writer.write_table(table)
            table, count = pa.Table.from_pylist(list(islice(records, 2000)), table.schema), count + len(table)
    return {"check": count}


def read(source: str, kind: str) -> Any:
    import airflow_pipeplugin

    return getattr(airflow_pipeplugin, f"read_{kind}")(source)


def stages(source: str) -> dict[str, Callable[[Any], Any]]:
    from airflow_pipeplugin import mix, read_files

    return {
        "map": lambda pipe: pipe.map(tag),
        "no stage": lambda pipe: pipe,
        "filter": lambda pipe: pipe.filter(lambda record: record["id"] % 2),
        "flat_map": lambda pipe: pipe.flat_map(lambda record: [record, record]),
        "map_batches": lambda pipe: pipe.map_batches(lambda columns: columns, size=256),
        "map_batches, Arrow": lambda pipe: pipe.map_batches(lambda table: table, format="arrow"),
        "dedup": lambda pipe: pipe.dedup("text"),
        "split": lambda pipe: pipe.split("id", train=0.9, val=0.1)["train"],
        "shuffle": lambda pipe: pipe.shuffle(),
        "dedup, shuffle": lambda pipe: pipe.dedup("text").shuffle(),
        "take": lambda pipe: pipe.take(1000),
        "pack": lambda pipe: pipe.pack("tokens", 1024),
        "mix": lambda pipe: mix([pipe, pipe.map(tag)], weights=[2, 1]),
        "skip_errors": lambda pipe: pipe.map(lambda record: {"x": 1 / (record["id"] % 100)}).skip_errors(0.9),
        "read_files": lambda _: read_files(source),
        "batch": lambda pipe: pipe.batch(64),
        "shuffle, batch": lambda pipe: pipe.shuffle().batch(64),
        "shuffle, pack, batch": lambda pipe: pipe.shuffle().pack("tokens", 1024).batch(16),
    }


def ours_sink(
    source: str, kind: str, out: str, stage: str = "map", sink: str = "parquet", shards: int = 1
) -> dict[str, int]:
    from airflow_pipeplugin import Job

    job, pipe = Job("wide"), stages(source)[stage](read(source, kind))
    job.download.add("records", getattr(pipe, f"write_{sink}")(), workers=2, shards=shards)
    return {"check": len(job.run(workspace=out)["records"])}


def ours_feed(source: str, kind: str, out: str, stage: str, pause: float = 0) -> dict[str, int]:
    from airflow_pipeplugin import Job

    job = Job("wide")

    @job.download.task
    def count(ctx: Any) -> int:
        state = ctx.resume(count=0)
        for _ in ctx.feed(stages(source)[stage](read(source, kind)), workers=2):
            state.count += 1
            if pause:
                time.sleep(pause)
        return int(state.count)

    return {"check": job.run(workspace=out)["count"]}


def ours_items(megabytes: float, out: str) -> None:
    """The items are a blob, because a task's constants may take only 64 MiB."""
    from airflow_pipeplugin import Blob, Job, from_items

    job = Job("wide", external=["items"])
    job.download.add("records", from_items(Blob("items")).map(tag).write_parquet(), workers=2)
    items = [{"id": number, "text": f"{number:090}"} for number in range(int(megabytes * 10_000))]
    job.run(workspace=out, inputs={"items": items})


def ours_chunks(megabytes: float, out: str) -> None:
    from airflow_pipeplugin import from_chunks

    def read_chunk(start: int) -> list[Record]:
        return [{"id": number, "text": f"{number:090}"} for number in range(start, start + 1000)]

    from_chunks(lambda: range(0, int(megabytes * 10_000), 1000), read_chunk).write_parquet().run(
        workers=2, workspace=out
    )


def ours_loader(megabytes: float, out: str, iterable: bool = False, as_pipe: bool = False) -> None:
    import numpy as np

    from airflow_pipeplugin import Job, Loader, from_dataset

    rows = np.zeros((max(2, int(megabytes * 4000)), 64), np.float32)

    class Indexed:
        def __len__(self) -> int:
            return len(rows)

        def __getitem__(self, index: int) -> Record:
            return {"x": rows[index], "name": f"row {index}"}

    class Streaming:
        def __iter__(self) -> Iterator[Record]:
            return map(Indexed().__getitem__, range(len(rows)))

    job, dataset = Job("wide"), Streaming() if iterable else Indexed()

    @job.download.task(version="1")
    def batches(ctx: Any) -> int:
        state = ctx.resume(count=0)
        for _ in ctx.feed(from_dataset(dataset).batch(64) if as_pipe else Loader(dataset, 64), workers=2):
            state.count += 1
        return int(state.count)

    job.run(workspace=out)


def ours_queue(megabytes: float, out: str) -> None:
    """A thousand records for each megabyte, from two producers to one consumer."""
    from airflow_pipeplugin import Job
    from airflow_pipeplugin.steps import Instances, Loop, Op, Parallel, Queue

    job, queue = Job("wide"), Queue("records", fields=["record"], capacity=64)
    produce = Loop(Op(lambda: bytes(1000), outputs=["record"]), queue.put("record"), times=int(megabytes * 500))
    consume = Loop(queue.get("records", n=16), Op(lambda records: None, outputs=[]))
    job.download.add("queue", Parallel(Instances(2, produce), consume), outputs=[])
    job.run(workspace=out)


def ours_blobs(megabytes: float, out: str) -> None:
    """An array that passes through five epochs."""
    import numpy as np

    from airflow_pipeplugin import Job

    job = Job("wide", max_epochs=5)
    job.init.task(name="weights")(lambda: np.zeros(int(megabytes * 125_000)))
    job.epoch.task(name="step", outputs=["weights"])(lambda weights: weights + 1)
    job.run(workspace=out)


def ours_check(megabytes: float, out: str) -> None:
    """A file with ten tasks for each megabyte."""
    from airflow_pipeplugin.cli.main import main

    tasks = (f"@job.download.task\ndef b{n + 1}(b{n}):\n    return b{n}\n" for n in range(max(1, int(megabytes * 10))))
    with open(f"{out}/job.py", "w") as file:
        file.write("from airflow_pipeplugin import Job\njob = Job('wide', params={'b0': 0})\n" + "".join(tasks))
    if main(["check", f"{out}/job.py"]):
        raise AssertionError("the check failed")
