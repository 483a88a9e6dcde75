"""A job for each feature of ours. Each has a blob `result`, which is a dataset or sums up the work."""

import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any

Record = dict[str, Any]

RUN_ID = "one"
SAMPLING = 499  # of what a feed gives, one item in so many goes into its checksum


def ours(job: str, out: str, **options: Any) -> None:
    globals()[job](**options).run(workspace=out, run_id=RUN_ID)


def new_job(**options: Any) -> Any:
    from airflow_pipeplugin import Job

    return Job("wide", **options)


def tag(record: Record) -> Record:
    return {**record, "fields": len(record)}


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
        "dedup by id, shuffle": lambda pipe: pipe.dedup("id").shuffle(),
        "take": lambda pipe: pipe.take(1000),
        "pack": lambda pipe: pipe.pack("tokens", 1024),
        "mix": lambda pipe: mix([pipe, pipe.map(tag)], weights=[2, 1]),
        "skip_errors": lambda pipe: pipe.map(lambda record: {"x": 1 / (record["id"] % 100)}).skip_errors(0.9),
        "read_files": lambda _: read_files(source),
        "batch": lambda pipe: pipe.batch(64),
        "filter, map, batch": lambda pipe: pipe.filter(lambda record: record["id"] % 5).map(tag).batch(64),
        "mix of shuffles": lambda pipe: mix([pipe.shuffle()] * 2, weights=[3, 1], until="first").batch(64),
        "shuffle, batch": lambda pipe: pipe.shuffle().batch(64),
        "shuffle, pack, batch": lambda pipe: pipe.shuffle().pack("tokens", 1024).batch(16),
    }


def writing(source: str, kind: str, stage: str = "map", sink: str = "parquet", shards: int = 1) -> Any:
    job, pipe = new_job(), stages(source)[stage](read(source, kind))
    job.download.add("result", getattr(pipe, f"write_{sink}")(), workers=2, shards=shards)
    return job


def counting(feed: Callable[[], Any], pause: float = 0) -> Any:
    job = new_job()

    @job.download.task(version="1")
    def result(ctx: Any) -> list[int]:
        state = ctx.resume(count=0, checksum=0)
        for item in ctx.feed(feed(), workers=2):
            if not state.count % SAMPLING:
                state.checksum = zlib.crc32(repr(item).encode(), state.checksum)
            state.count += 1
            if pause:
                time.sleep(pause)
        return [state.count, state.checksum]

    return job


def feeding(source: str, kind: str, stage: str, pause: float = 0) -> Any:
    return counting(lambda: stages(source)[stage](read(source, kind)), pause)


def numbered(start: int, count: int) -> list[Record]:
    return [{"id": number, "text": f"{number:090}"} for number in range(start, start + count)]


def items(megabytes: float) -> Any:
    """The items are a blob, because a task's constants may take only 64 MiB."""
    from airflow_pipeplugin import Blob, from_items

    job = new_job()
    job.init.task(name="items")(lambda: numbered(0, int(megabytes * 10_000)))
    job.download.add("result", from_items(Blob("items")).map(tag).write_parquet(), workers=2)
    return job


def chunks(megabytes: float) -> Any:
    from airflow_pipeplugin import from_chunks

    job = new_job()
    pipe = from_chunks(lambda: range(0, int(megabytes * 10_000), 1000), lambda start: numbered(start, 1000))
    job.download.add("result", pipe.write_parquet(), workers=2)
    return job


def loading(megabytes: float, iterable: bool = False, as_pipe: bool = False, shuffle: bool = False) -> Any:
    def feed() -> Any:
        import numpy as np

        from airflow_pipeplugin import Loader, from_dataset

        rows = np.zeros((max(2, int(megabytes * 4000)), 64), np.float32)

        class Indexed:
            def __len__(self) -> int:
                return len(rows)

            def __getitem__(self, index: int) -> Record:
                return {"x": rows[index], "name": f"row {index}"}

        class Streaming:
            def __iter__(self) -> Iterator[Record]:
                return map(Indexed().__getitem__, range(len(rows)))

        dataset = Streaming() if iterable else Indexed()
        if not as_pipe:
            return Loader(dataset, 64)
        return (from_dataset(dataset).shuffle() if shuffle else from_dataset(dataset)).batch(64)

    return counting(feed)


def queueing(megabytes: float) -> Any:
    """A thousand records for each megabyte, from two producers to one consumer."""
    from airflow_pipeplugin.steps import Instances, Loop, Op, Parallel, Queue, Serial

    job, queue = new_job(), Queue("records", fields=["record"], capacity=64)
    produce = Loop(Op(lambda: bytes(1000), outputs=["record"]), queue.put("record"), times=int(megabytes * 500))
    count = Op(lambda result, records: result + len(records), outputs=["result"])
    consume = Serial(Op(lambda: 0, outputs=["result"]), Loop(queue.get("records", n=16), count))
    job.download.add("result", Parallel(Instances(2, produce), consume))
    return job


def passing_blobs(megabytes: float) -> Any:
    """An array that passes through five epochs."""
    job = new_job(max_epochs=5)

    @job.init.task
    def weights() -> Any:
        import numpy as np

        return np.zeros(int(megabytes * 125_000))

    job.epoch.task(name="step", outputs=["weights"])(lambda weights: weights + 1)
    job.download.task(name="result")(lambda weights: int(weights.sum()))
    return job


def ours_check(megabytes: float, out: str) -> None:
    """A file with ten tasks for each megabyte."""
    from airflow_pipeplugin.cli.main import main

    tasks = (f"@job.download.task\ndef b{n + 1}(b{n}):\n    return b{n}\n" for n in range(max(1, int(megabytes * 10))))
    with open(f"{out}/job.py", "w") as file:
        file.write("from airflow_pipeplugin import Job\njob = Job('wide', params={'b0': 0})\n" + "".join(tasks))
    if main(["check", f"{out}/job.py"]):
        raise AssertionError("the check failed")
