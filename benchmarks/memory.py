"""`python -m benchmarks.memory`: the peak memory of all of a job's processes, as its input grows."""

import tempfile
from pathlib import Path
from typing import Any

from benchmarks.harness import OUT, Contender, Row, run_once
from benchmarks.inputs import corpus, repeated

KEYS = 10_000_000
WORK = {
    "map to Parquet": Contender("", "wide.ours", {"job": "writing"}),
    "shuffle to Parquet": Contender("", "wide.ours", {"job": "writing", "stage": "shuffle"}),
    "feed to a slow consumer": Contender("", "wide.ours", {"job": "feeding", "stage": "batch", "pause": 0.0005}),
}


def peak(contender: Contender, **options: Any) -> int:
    row = Row(contender.function, [contender], lambda: options | {"out": OUT}, memory=True)
    return int(run_once(row, contender, timed=False)["peak"])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder)
        small = corpus(data, 200)
        large = repeated(Path(small), 10)
        print("| work | peak for 200 MB | peak for 2 GB |\n|---|--:|--:|")
        for title, contender in WORK.items():
            peaks = (f"{peak(contender, source=source, kind='jsonl') / 1e6:.0f} MB" for source in (small, large))
            print(f"| {title} | {' | '.join(peaks)} |", flush=True)
        (keys := data / "keys.txt").write_text("".join(f"key {number}\n" for number in range(KEYS)))
        without, deduplicated = (
            peak(WORK["map to Parquet"], source=str(keys), kind="text", stage=stage) for stage in ("map", "dedup")
        )
        print(f"\nAt {KEYS:,} distinct keys, dedup adds {(deduplicated - without) / KEYS:.0f} bytes a key to the peak.")


if __name__ == "__main__":
    main()
