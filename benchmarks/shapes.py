"""Inputs of many shapes, each made at any size."""

import csv
import gzip
import random
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow.json
import pyarrow.parquet as pq

from benchmarks.inputs import MB, documents, repeated, write_jsonl

LARGEST_MEGABYTES = 100
Maker = Callable[[Path, float], object]  # fills a folder with about so many megabytes


def jsonl(records: Callable[[], Iterator[dict[str, Any]]]) -> Maker:
    return lambda folder, megabytes: write_jsonl(folder, records(), megabytes=megabytes, files=1)


def nested() -> Iterator[dict[str, Any]]:
    for record in documents(200, 400):
        turns = [{"role": role, "content": record["text"][start::2]} for start, role in enumerate(("user", "model"))]
        yield {"id": record["id"], "turns": turns, "meta": {"lang": record["lang"], "scores": [0.5, 0.25]}}


def tokens() -> Iterator[dict[str, Any]]:
    rng = random.Random(0)
    pool = [rng.randrange(50_000) for _ in range(100_000)]
    for record in documents(1, 2):
        start = rng.randrange(99_000)
        yield {"id": record["id"], "tokens": pool[start : start + rng.randrange(100, 900)]}


def small_files(folder: Path, megabytes: float) -> None:
    write_jsonl(folder, documents(), megabytes=megabytes, files=max(1, int(megabytes * 100)))


def wide_csv(folder: Path, megabytes: float) -> None:
    folder.mkdir()
    rng = random.Random(0)
    cells = [f"{rng.random():.5f}" for _ in range(10_000)]
    with open(folder / "wide.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(f"c{column}" for column in range(200))
        writer.writerows(cells[row % 9000 :][:200] for row in range(int(megabytes * MB / 1600)))


def quoted_csv(folder: Path, megabytes: float) -> None:
    folder.mkdir()
    with open(folder / "quoted.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, ["id", "lang", "text"])
        writer.writeheader()
        writer.writerows(islice(documents(50, 350), int(megabytes * MB / 220)))


def text(folder: Path, megabytes: float) -> None:
    folder.mkdir()
    lines = islice(documents(10, 70), int(megabytes * MB / 41))
    (folder / "lines.txt").write_text("".join(record["text"] + "\n" for record in lines))


def converted(convert: Callable[[Path], object]) -> Maker:
    def make(folder: Path, megabytes: float) -> None:
        (path,) = Path(write_jsonl(folder, documents(), megabytes=megabytes, files=1)).iterdir()
        convert(path)
        path.unlink()

    return make


# For each shape: its format, and how to make it.
SHAPES: dict[str, tuple[str, Maker]] = {
    "documents": ("jsonl", jsonl(documents)),
    "short lines": ("jsonl", jsonl(lambda: documents(10, 70))),
    "long documents": ("jsonl", jsonl(lambda: documents(20_000, 400_000))),
    "nested records": ("jsonl", jsonl(nested)),
    "token arrays": ("jsonl", jsonl(tokens)),
    "10 kB files": ("jsonl", small_files),
    "gzip": ("jsonl", converted(lambda path: Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes(), 1)))),
    "wide CSV": ("csv", wide_csv),
    "quoted CSV": ("csv", quoted_csv),
    "text": ("text", text),
    "Parquet": ("parquet", converted(lambda path: pq.write_table(pyarrow.json.read_json(path), f"{path}.parquet"))),
}


def shape(data: Path, name: str, megabytes: float) -> dict[str, str]:
    """Above `LARGEST_MEGABYTES`, the same files come several times."""
    (kind, make), made = SHAPES[name], min(megabytes, LARGEST_MEGABYTES)
    folder = data / f"{name}-{made}".replace(" ", "-")
    if not folder.exists():
        make(folder, made)
    return {"source": repeated(folder, int(megabytes // made)) if megabytes > made else str(folder), "kind": kind}
