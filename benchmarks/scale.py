"""How a sharded job scales: `python -m benchmarks.scale`.

Planning files and merging shards must grow linearly, and a second worker or shard must nearly halve CPU-bound work.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

from airflow_pipeplugin import read_jsonl
from benchmarks.phases import PhasedRun

MAX_GROWTH = 1.5  # of the time for each file or shard, from the smallest size to the largest
MIN_SPEEDUP = 1.8
FILES = (10_000, 30_000, 100_000)
SHARDS = (16, 64, 256)
RECORDS_A_SHARD = 2000


def write_files(folder: Path, files: int, records: int) -> Path:
    """Fills the folder, unless an earlier call has. Each key occurs twice, in different files."""
    if not folder.exists():
        folder.mkdir()
        keys = (number % max(1, files * records // 2) for number in count())
        for file in range(files):
            lines = (json.dumps({"key": next(keys)}) + "\n" for _ in range(records))
            (folder / f"{file:06}.jsonl").write_text("".join(lines))
    return folder


def cpu_time(work: Callable[..., Any], *args: Any) -> float:
    start = time.process_time()
    work(*args)
    return time.process_time() - start


def planning(data: Path, workspace: str, files: int) -> float:
    """Listing the files, cutting them into chunks, and storing the result."""
    run = PhasedRun(read_jsonl(write_files(data / f"files-{files}", files, 1)).write_parquet(), workspace, shards=256)
    return cpu_time(run.step, "freeze")


def merging(data: Path, workspace: str, shards: int) -> float:
    """The two phases that one task does for all shards: deciding on duplicates, and publishing."""
    source = read_jsonl(write_files(data / f"shards-{shards}", shards, RECORDS_A_SHARD), chunk_bytes=1 << 20)
    run = PhasedRun(source.dedup("key").write_parquet(), workspace, shards=shards, workers=0)
    seconds = {phase: cpu_time(run.phase, phase) for phase in run.phases}
    assert run.records == shards * RECORDS_A_SHARD // 2
    return seconds["decide"] + seconds["publish"]


def burn(record: dict[str, int]) -> dict[str, int]:
    return {"sum": sum(number * number % 7 for number in range(record["key"] % 10, 20_000))}


def burning(data: Path, workspace: str, records: int, workers: int, shards: int) -> float:
    """Wall time of the whole task. Its shards run at the same time, each in a process of its own."""
    pipe = read_jsonl(write_files(data / f"burn-{records}", 1, records)).map(burn).write_parquet()
    run = PhasedRun(pipe, workspace, shards=shards, workers=workers)
    start = time.perf_counter()
    for phase, mapped in run.phases.items():
        if not mapped:
            run.step(phase)
            continue
        forks = [multiprocessing.get_context("fork").Process(target=run.step, args=(phase, n)) for n in range(shards)]
        for fork in forks:
            fork.start()
        for fork in forks:
            fork.join()
    assert run.records == records
    return time.perf_counter() - start


def rows(measure: Callable[..., list[float]], records: int) -> Iterator[tuple[str, float, str, bool]]:
    """The work, its seconds, how that compares, and whether it meets the target."""
    for work, unit, sizes in ((planning, "file", FILES), (merging, "shard", SHARDS)):
        first = None
        for size, seconds in zip(sizes, measure(work, *zip(sizes)), strict=True):
            first = first or seconds / size
            growth = seconds / size / first
            title = f"{work.__name__} {size:,} {unit}s (CPU time)"
            yield title, seconds, f"{growth:.2f}x the time for each {unit}", growth <= MAX_GROWTH
    alone, *together = measure(burning, (records, 1, 1), (records, 2, 1), (records, 1, 2))
    yield "CPU-bound map, 1 worker", alone, "1.00x the speed", True
    for title, seconds in zip(("2 workers", "2 shards at once"), together, strict=True):
        yield f"CPU-bound map, {title}", seconds, f"{alone / seconds:.2f}x the speed", alone / seconds >= MIN_SPEEDUP


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--records", type=int, default=10_000, help="for the CPU-bound map")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as data:

        def once(work: Callable[..., float], *sizes: int) -> float:
            with tempfile.TemporaryDirectory() as workspace:
                return work(Path(data), workspace, *sizes)

        def measure(work: Callable[..., float], *cases: tuple[int, ...]) -> list[float]:
            """The cases take turns, so that a slow spell of the machine falls on them all."""
            rounds = [[once(work, *sizes) for sizes in cases] for _ in range(args.repeats)]
            return list(map(median, zip(*rounds, strict=True)))

        once(merging, 2)  # loads the libraries, whose fixed cost would flatter the growth
        print("| work | median, s | against the first row of its kind |\n|---|--:|---|")
        missed = []
        for title, seconds, comparison, met in rows(measure, args.records):
            print(f"| {title} | {seconds:.2f} | {comparison} |", flush=True)
            missed += [] if met else [f"{title}: {comparison}"]
    raise SystemExit("\n".join(missed) or None)


if __name__ == "__main__":
    main()
