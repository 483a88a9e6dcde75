"""The workloads on which we meet the peers."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import pyarrow.parquet as pq
import xxhash

from benchmarks.harness import OUT, Contender, Row
from benchmarks.inputs import corpus

OURS, BARE = "pipeplugin", "a bare loop"


def parquet_digest(*columns: str) -> Callable[[Path], tuple[int, int]]:
    """The count and a sum of row hashes, since most peers keep no order."""

    def digest(out: Path) -> tuple[int, int]:
        count = total = 0
        for path in (out / "parquet").glob("*.parquet"):
            for batch in pq.ParquetFile(path).iter_batches(columns=list(columns)):
                rows = zip(*(batch[column].to_pylist() for column in columns), strict=True)
                total += sum(xxhash.xxh3_64_intdigest("\0".join(map(str, row)).encode()) for row in rows)
                count += len(batch)
        return count, total

    return digest


def prepare_rows(data: Path) -> Iterator[Row]:
    ours, daft = Contender(OURS, "prepare.ours"), Contender("Daft", "prepare.daft")
    fast = [ours, Contender("HF datasets, streaming", "prepare.hf_datasets"), daft]
    others = [
        Contender("HF datasets", "prepare.hf_datasets_cached"),
        Contender("datatrove", "prepare.datatrove"),
        Contender("Ray Data", "prepare.ray_data"),
    ]

    def row(title: str, contenders: list[Contender], megabytes: int, *columns: str, **options: str) -> Row:
        digest = parquet_digest(*columns or ("id", "text", "size"))
        floor = [] if options.get("variant") == "dedup" else [Contender(BARE, "floors.prepare")]
        contenders = contenders + floor
        return Row(title, contenders, lambda: {"source": corpus(data, megabytes), "out": OUT} | options, digest, True)

    yield row("Prepare 200 MB", fast + others, 200)
    yield row("Prepare 800 MB", fast + others[:1], 800)
    yield row("Prepare 200 MB with dedup", [ours, daft], 200, "text", "size", variant="dedup")
    yield row("Prepare 200 MB, vectorised", [ours, daft], 200, variant="vectorised")


def feed_rows() -> Iterator[Row]:
    ours, spdl = Contender(OURS, "feed.ours"), Contender("spdl", "feed.spdl")
    defaults = [
        Contender("torch", "feed.torch"),
        Contender("torchdata", "feed.torchdata"),
        Contender("Grain", "feed.grain"),
    ]
    tuned = [
        Contender("torch, tuned, with our stacking", "feed.torch", {"collate": "joined_collate"}),
        Contender("torch, tuned", "feed.torch", {"collate": "numpy_collate"}),
        Contender("torchdata, tuned", "feed.torchdata", {"collate": "numpy_collate"}),
    ]
    others = [*defaults, Contender(BARE, "floors.feed")]
    yield Row("Feed 20,000 small batches", [ours, spdl, *tuned, *others], lambda: {"kind": "small", "batches": 20_000})
    alone = {"kind": "small", "batches": 5000, "workers": 0}
    yield Row("Feed 5,000 of those, no workers", [ours, *tuned[:2], defaults[0]], lambda: alone)
    yield Row("Feed 20,000 singly, no workers", [ours, defaults[0]], lambda: alone | {"batches": 20_000, "size": 1})
    streaming = [
        Contender(OURS, "feed.ours_stream"),
        Contender("torchdata, tuned, with our stacking", "feed.torchdata_stream", {"collate": "joined_collate"}),
        Contender("torchdata", "feed.torchdata_stream"),
    ]
    yield Row("Feed 5,000 from a stream with a state", streaming, lambda: alone | {"workers": 2})
    yield Row("Feed that stream, no workers", streaming, lambda: alone)
    yield Row("Feed 1,000 image batches", [ours, spdl, *others], lambda: {"kind": "large", "batches": 1000})


def checkpoint_rows() -> Iterator[Row]:
    contenders = [
        Contender(OURS, "checkpoint.ours"),
        Contender("pickled by hand", "checkpoint.by_hand"),
        Contender("torchdata", "checkpoint.torchdata"),
    ]
    for kind, title in {"dict": "a 100,000-key dict", "array": "a 64 MB array", "set": "a set of a million"}.items():
        floor = [Contender(BARE, "floors.set_checkpoint")] if kind == "set" else []
        yield Row(f"Checkpoint {title}", contenders + floor, lambda kind=kind: {"kind": kind, "out": OUT})


def resume_rows(data: Path) -> Iterator[Row]:
    whole_job, position = Contender(OURS, "resume.ours", {"out": OUT}), Contender(OURS, "resume.ours_position")
    peers = [
        Contender("HF streaming, tuned", "resume.hf_streaming", {"chunksize": 2**18}),
        Contender("HF streaming", "resume.hf_streaming"),
        Contender("torchdata replay", "resume.torchdata"),
    ]

    @cache
    def options(percent: int) -> dict[str, object]:
        records = sum(path.read_bytes().count(b"\n") for path in Path(corpus(data, 200)).iterdir())
        return {"source": corpus(data, 200), "position": records * percent // 100}

    for percent in (10, 90):
        yield Row(f"Resume a job at {percent}% of 200 MB", [whole_job, *peers], partial(options, percent))
    yield Row("Resume only the position, at 90%", [position, peers[0]], partial(options, 90))


def model_rows() -> Iterator[Row]:
    for work in "checkpoint", "resume":
        contenders = [
            Contender(OURS, f"model.ours_{work}"),
            Contender("torch by hand, tuned", f"model.torch_{work}", {"tuned": True}),
            Contender("torch by hand", f"model.torch_{work}"),
        ]
        yield Row(f"{work.title()} a 600 MB model", contenders, lambda: {"out": OUT}, memory=work == "checkpoint")


def safety_rows(data: Path) -> Iterator[Row]:
    def pair(function: str) -> list[Contender]:
        return [Contender(OURS, function, {"commits": True}), Contender("no commits", function, {"commits": False})]

    yield Row("Safety: prepare", pair("safety.ours_prepare"), lambda: {"source": corpus(data, 800), "out": OUT})
    yield Row("Safety: train", pair("safety.ours_train"), lambda: {"out": OUT})


def all_rows(data: Path) -> list[Row]:
    return [
        *prepare_rows(data),
        *feed_rows(),
        *checkpoint_rows(),
        *resume_rows(data),
        *model_rows(),
        *safety_rows(data),
    ]
