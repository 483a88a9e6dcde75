"""`python -m benchmarks.wide [WORD ...]` times every feature on tiny, usual and large inputs, as whole processes."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.harness import OUT, ROOT, Contender, Row, run_once
from benchmarks.report import duration
from benchmarks.shapes import SHAPES, shape

MEGABYTES = (0.02, 10, 100)
PUBLIC_FILES = {"banking77_train.csv": "csv", "gsm8k_train.jsonl": "jsonl", "shakespeare.txt": "text"}
STAGES = {
    "documents": [
        *("no stage", "filter", "flat_map", "map_batches", "map_batches, Arrow", "dedup", "split", "shuffle"),
        *("dedup, shuffle", "take", "mix", "skip_errors"),
    ],
    "short lines": ["dedup", "shuffle"],
    "token arrays": ["pack"],
    "10 kB files": ["read_files"],
}
FEEDS = {
    "documents": ["map", "shuffle, batch"],
    "short lines": ["batch", "shuffle, batch"],
    "Parquet": ["batch", "shuffle, batch"],
    "token arrays": ["shuffle, pack, batch"],
}
OTHERS = {
    "from_items": Contender("", "wide.ours_items"),
    "from_chunks": Contender("", "wide.ours_chunks"),
    "feed an indexed Loader": Contender("", "wide.ours_loader"),
    "feed an iterable Loader": Contender("", "wide.ours_loader", {"iterable": True}),
    "feed from_dataset": Contender("", "wide.ours_loader", {"as_pipe": True}),
    "a queue of 1 kB records": Contender("", "wide.ours_queue"),
    "a blob through five epochs": Contender("", "wide.ours_blobs"),
    "check, ten tasks for each MB": Contender("", "wide.ours_check"),
}
MAP, PLAIN = Contender("", "wide.ours_sink"), Contender("", "wide.plain")

Case = tuple[str, Contender, Callable[[float], dict[str, Any]]]


def cases(data: Path) -> Iterator[Case]:
    for name in SHAPES:
        yield f"{name}: map", MAP, partial(shape, data, name)
    for function, stages, verb in (("wide.ours_sink", STAGES, ""), ("wide.ours_feed", FEEDS, "feed ")):
        for name in stages:
            for stage in stages[name]:
                yield f"{name}: {verb}{stage}", Contender("", function, {"stage": stage}), partial(shape, data, name)
    for title, options in {
        "write_jsonl": {"sink": "jsonl"},
        "dedup, 4 shards": {"stage": "dedup", "shards": 4},
    }.items():
        yield f"documents: {title}", Contender("", "wide.ours_sink", options), partial(shape, data, "documents")
    for title, contender in OTHERS.items():
        yield title, contender, lambda megabytes: {"megabytes": megabytes}


def public_files(data: Path) -> Iterator[tuple[str, dict[str, str]]]:
    for name, kind in PUBLIC_FILES.items():
        if (path := ROOT.parent / "shared/data" / name).exists():
            (data / name).mkdir(exist_ok=True)
            (data / name / name).write_bytes(path.read_bytes())
            yield name, {"source": str(data / name), "kind": kind}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--data", type=Path, help="a folder in which to keep the inputs between runs")
    args = parser.parse_args()

    def timed(contender: Contender, options: dict[str, Any]) -> float:
        row = Row(contender.function, [contender], lambda: options | {"out": OUT})
        return median(run_once(row, contender)["seconds"] for _ in range(args.repeats))

    def wanted(title: str) -> bool:
        return any(word in title for word in args.words)

    with tempfile.TemporaryDirectory() as scratch:
        data = args.data or Path(scratch)
        print("| work | 20 kB | 10 MB | 100 MB | a plain script, 100 MB |\n|---|--:|--:|--:|--:|")
        for title, contender, options in cases(data):
            if wanted(title):
                times = [duration(timed(contender, options(megabytes))) for megabytes in MEGABYTES]
                plain = duration(timed(PLAIN, options(MEGABYTES[-1]))) if contender is MAP else ""
                print(f"| {title} | {' | '.join(times)} | {plain} |", flush=True)
        print("\n| public file | map | a plain script |\n|---|--:|--:|")
        for name, files in public_files(data):
            if wanted(name):
                print(f"| {name} | {duration(timed(MAP, files))} | {duration(timed(PLAIN, files))} |", flush=True)


if __name__ == "__main__":
    main()
