"""What a job asks of an object store, counted against moto on loopback: `python -m benchmarks.store_cost`.

Each figure is the difference between two runs, scaled up, so that what every run costs drops out.
"""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from airflow_pipeplugin import from_items, read_jsonl
from airflow_pipeplugin.data.pipe import Pipe
from airflow_pipeplugin.data.stream import LARGE_CHUNK_BYTES
from airflow_pipeplugin.state.storage import Storage
from benchmarks.inputs import MB, documents, write_jsonl
from benchmarks.phases import PhasedRun
from tests.support.s3 import S3Server

FILE_MEGABYTES = 64
REQUESTS = ("GET", "HEAD", "PUT", "LIST", "DELETE")
BYTES = ("read", "written", "output", "left in workspace")
BOOKKEEPING = ("/attempts/", "/head", "/journal")  # grows with time and shards, not with data

Counts = Counter[str]


class CountingServer(S3Server):
    def reset(self) -> None:
        super().reset()
        self.data: Counts = Counter()
        self.bookkeeping: Counts = Counter()

    def _serve(self, environ: dict[str, Any], start_response: Any) -> list[bytes]:
        reply = super()._serve(environ, start_response)
        with self._lock:
            target = f"{environ['PATH_INFO']}?{environ['QUERY_STRING']}".replace("%2F", "/")
            counts = self.bookkeeping if any(mark in target for mark in BOOKKEEPING) else self.data
            counts["LIST" if "list-type" in target else environ["REQUEST_METHOD"].replace("POST", "PUT")] += 1
            counts["written"] += int(environ.get("CONTENT_LENGTH") or 0)
            counts["read"] += sum(map(len, reply))
        return reply


def cost(server: CountingServer, source: Pipe, shards: int) -> Counts:
    """Runs into a new bucket. Returns the counts for data, and leaves the others in `server.bookkeeping`."""
    server.reset()
    run = PhasedRun(source.write_parquet(f"{server.url}/output"), f"{server.url}/workspace", shards=shards, workers=2)
    for phase in run.phases:
        run.phase(phase)
    counts, bookkeeping = server.data.copy(), server.bookkeeping.copy()
    for column, folder in (("output", "output"), ("left in workspace", "workspace")):
        counts[column] = sum(file.size for file in Storage.at(server.url).walk(folder))
    server.bookkeeping = bookkeeping
    return counts


def scaled(larger: Counts, smaller: Counts, factor: float) -> dict[str, float]:
    return {column: max(0, larger[column] - smaller[column]) * factor for column in (*REQUESTS, *BYTES)}


def rows(server: CountingServer, inputs: Storage) -> Iterator[tuple[str, dict[str, float]]]:
    def files(count: int) -> Pipe:
        paths = [f"{inputs.url}/{name}" for name in inputs.list()[:count]]
        return read_jsonl(paths, chunk_bytes=LARGE_CHUNK_BYTES)  # the size that large inputs get

    def keeping_books(source: Pipe, shards: int) -> Counts:
        cost(server, source, shards)
        return server.bookkeeping

    pipes: list[tuple[str, Callable[[Pipe], Pipe], int]] = [
        ("one task", lambda pipe: pipe, 1),
        ("one task, `dedup`", lambda pipe: pipe.dedup("text"), 1),
        ("shards", lambda pipe: pipe, 2),
        ("shards, `dedup`", lambda pipe: pipe.dedup("text"), 2),
    ]
    for title, stages, shards in pipes:
        larger, smaller = (cost(server, stages(files(count)), shards) for count in (3, 1))
        yield f"1 TB, {title}", scaled(larger, smaller, 1e12 / (2 * FILE_MEGABYTES * MB))

    few = from_items([{"n": n} for n in range(200)])
    yield "each shard of each phase", scaled(keeping_books(few, 10), keeping_books(few, 2), 1 / 8)
    slow, fast = (keeping_books(few.map(pause, args={"seconds": seconds}), 1) for seconds in (0.6, 0))
    yield "each hour that a task or shard runs", scaled(slow, fast, 60)  # two workers pause for a minute


def pause(record: dict[str, int], seconds: float) -> dict[str, int]:
    time.sleep(seconds)
    return record


def rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.0f}"


def main() -> None:
    server = CountingServer()
    os.environ.update(server.environ)
    inputs = Storage.at(server.url)
    with tempfile.TemporaryDirectory() as folder:
        local = Storage.at(write_jsonl(Path(folder, "input"), documents(), megabytes=3 * FILE_MEGABYTES, files=3))
        for name in local.list():
            local.copy_to(name, inputs, name)
    columns = [*REQUESTS, *(f"GB {column}" for column in BYTES)]
    print(f"| for | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for title, counts in rows(server, inputs):
        cells = [*(counts[column] for column in REQUESTS), *(counts[column] / 1e9 for column in BYTES)]
        print(f"| {title} | {' | '.join(map(rounded, cells))} |", flush=True)
    server.stop()


if __name__ == "__main__":
    main()
