"""`python -m benchmarks.wide [WORD ...]` times every feature at four sizes, locally and in Airflow."""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow.parquet as pq
import xxhash

from airflow_pipeplugin import Dataset, open_run
from benchmarks.contenders.wide import RUN_ID
from benchmarks.harness import OUT, ROOT, Contender, Measurement, Row, run_once
from benchmarks.in_airflow import quiet_airflow, timed_run
from benchmarks.report import duration
from benchmarks.shapes import SHAPES, shape
from demo.services import Airflow

TINY, SMALL, USUAL, LARGE = 0.02, 2, 100, 1000  # megabytes
HEADER = (
    "| work | 20 kB | 2 MB | 100 MB | 1 GB | in Airflow, 20 kB | in Airflow, 1 GB | a plain script, 100 MB |\n"
    "|---|--:|--:|--:|--:|--:|--:|--:|"
)
PUBLIC_FILES = {"banking77_train.csv": "csv", "gsm8k_train.jsonl": "jsonl", "shakespeare.txt": "text"}
STAGES = {
    "documents": [
        *("no stage", "filter", "flat_map", "map_batches", "map_batches, Arrow", "dedup", "split", "shuffle"),
        *("dedup, shuffle", "take", "mix", "skip_errors"),
    ],
    "short lines": ["dedup", "shuffle", "mix"],
    "nested records": ["dedup by id, shuffle"],
    "token arrays": ["pack"],
    "10 kB files": ["read_files"],
}
FEEDS = {
    "documents": ["map", "shuffle, batch"],
    "short lines": ["batch", "filter, map, batch", "shuffle, batch", "mix of shuffles"],
    "Parquet": ["batch", "shuffle, batch"],
    "token arrays": ["shuffle, pack, batch"],
}
SINKS = {"write_jsonl": {"sink": "jsonl"}, "dedup, 4 shards": {"stage": "dedup", "shards": 4}}
OTHERS: dict[str, tuple[str, dict[str, Any]]] = {
    "from_items": ("items", {}),
    "from_chunks": ("chunks", {}),
    "feed an indexed Loader": ("loading", {}),
    "feed an iterable Loader": ("loading", {"iterable": True}),
    "feed from_dataset": ("loading", {"as_pipe": True}),
    "feed from_dataset, shuffled": ("loading", {"as_pipe": True, "shuffle": True}),
    "feed from_dataset, iterable": ("loading", {"as_pipe": True, "iterable": True}),
    "a queue of 1 kB records": ("queueing", {}),
    "a blob through five epochs": ("passing_blobs", {}),
}
CHECK = "check, ten tasks for each MB"
DAG_FILE = """# An Airflow DAG.
from benchmarks.contenders.wide import {job}
dag = {job}(**{options!r}).to_dag(dag_id={dag_id!r})
"""


class Case(NamedTuple):
    title: str
    job: str  # a function of `benchmarks.contenders.wide`
    given: dict[str, Any]
    input: Callable[[float], dict[str, Any]]

    def options(self, megabytes: float) -> dict[str, Any]:
        return self.given | self.input(megabytes)


def cases(data: Path) -> Iterator[Case]:
    for name in SHAPES:
        yield Case(f"{name}: map", "writing", {}, partial(shape, data, name))
    for job, stages, verb in (("writing", STAGES, ""), ("feeding", FEEDS, "feed ")):
        for name in stages:
            for stage in stages[name]:
                yield Case(f"{name}: {verb}{stage}", job, {"stage": stage}, partial(shape, data, name))
    for title, given in SINKS.items():
        yield Case(f"documents: {title}", "writing", given, partial(shape, data, "documents"))
    for title, (job, given) in OTHERS.items():
        yield Case(title, job, given, lambda megabytes: {"megabytes": megabytes})


def public_cases(data: Path) -> Iterator[Case]:
    for name, kind in PUBLIC_FILES.items():
        if (path := ROOT.parent / "shared/data" / name).exists():
            (data / name).mkdir(exist_ok=True)
            shutil.copyfile(path, data / name / name)
            yield Case(name, "writing", {"source": str(data / name), "kind": kind}, lambda _: {})


def records_digest(records: Iterable[Any]) -> str:
    digest = xxhash.xxh3_128()
    for record in records:
        digest.update(msgspec.msgpack.encode(record))
    return digest.hexdigest()


def outcome(result: Any, megabytes: float) -> Any:
    """What all ways of running a case must agree on. The largest datasets are compared byte for byte, for speed."""
    if not isinstance(result, Dataset):
        return result
    if megabytes < LARGE:
        return records_digest(result)
    return [xxhash.xxh3_128_hexdigest(Path(file).read_bytes()) for file in result.files]


def as_process(function: str, options: dict[str, Any], digest: Callable[[Path], Any] | None = None) -> Measurement:
    """The digest is taken after the clock has stopped."""
    contender = Contender(function, function)
    return run_once(Row(function, [contender], lambda: options | {"out": OUT}, digest), contender, timed=False)


def locally(options: dict[str, Any], megabytes: float) -> Measurement:
    return as_process("wide.ours", options, lambda out: outcome(open_run(out, "wide", RUN_ID)["result"], megabytes))


def plainly(options: dict[str, Any]) -> Measurement:
    def digest(out: Path) -> str:
        batches = pq.ParquetFile(out / "out.parquet").iter_batches(1024)
        return records_digest(record for batch in batches for record in batch.to_pylist())

    return as_process("floors.plain_map", options, digest)


def in_airflow(airflow: Airflow, dag_id: str, megabytes: float) -> Measurement:
    run_id, seconds = timed_run(airflow, dag_id)
    check = outcome(open_run(airflow.workspace, "wide", run_id, dag_id)["result"], megabytes)
    shutil.rmtree(airflow.workspace)
    return {"seconds": seconds, "check": check}


def measure(runs: list[tuple[Case, float]], scratch: Path) -> dict[Any, str]:
    """Times by case, size and way. Airflow starts only after the local runs, which it would disturb."""
    times, checks, dags = {}, {}, {}

    def note(case: Case, megabytes: float, way: str, measurement: Measurement) -> None:
        times[case.title, megabytes, way] = duration(measurement["seconds"])
        if checks.setdefault((case.title, megabytes), measurement["check"]) != measurement["check"]:
            raise RuntimeError(f"{case.title!r} at {megabytes} MB gives another result in the {way} run")

    (scratch / "dags").mkdir()
    for number, (case, megabytes) in enumerate(runs):
        options = case.options(megabytes)
        note(case, megabytes, "local", locally(options | {"job": case.job}, megabytes))
        if megabytes == USUAL and options.keys() == {"source", "kind"}:
            note(case, megabytes, "plain", plainly(options))
        if megabytes in (TINY, LARGE) or case.title in PUBLIC_FILES:
            dags[dag_id := f"wide_{number}"] = case, megabytes
            (scratch / f"dags/{dag_id}.py").write_text(DAG_FILE.format(job=case.job, options=options, dag_id=dag_id))
    if dags:
        with quiet_airflow(scratch / "airflow", scratch / "dags") as airflow:
            for dag_id in dags:
                airflow.wait_for_dag(dag_id)
            in_airflow(airflow, next(iter(dags)), TINY)  # warms the services up
            for dag_id, (case, megabytes) in dags.items():
                note(case, megabytes, "Airflow", in_airflow(airflow, dag_id, megabytes))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--data", type=Path, help="a folder in which to keep the inputs between runs")
    args = parser.parse_args()

    def wanted(title: str) -> bool:
        return any(word in title for word in args.words)

    with tempfile.TemporaryDirectory() as scratch:
        data, sizes = args.data or Path(scratch), (TINY, SMALL, USUAL, LARGE)
        made, public = ([case for case in each(data) if wanted(case.title)] for each in (cases, public_cases))
        runs = [(case, size) for case in made for size in sizes]
        times = measure(runs + [(case, USUAL) for case in public], Path(scratch))

        def line(case: Case, *columns: tuple[float, str]) -> str:
            return f"| {case.title} | {' | '.join(times.get((case.title, *column), '') for column in columns)} |"

        print(HEADER)
        for case in made:
            print(
                line(
                    case, *((size, "local") for size in sizes), (TINY, "Airflow"), (LARGE, "Airflow"), (USUAL, "plain")
                )
            )
        if wanted(CHECK):
            checks = (duration(as_process("wide.ours_check", {"megabytes": size})["seconds"]) for size in sizes)
            print(f"| {CHECK} | {' | '.join(checks)} |  |  |  |")
        print("\n| public file | map | in Airflow | a plain script |\n|---|--:|--:|--:|")
        for case in public:
            print(line(case, *((USUAL, way) for way in ("local", "Airflow", "plain"))))


if __name__ == "__main__":
    main()
