"""The work that both DAGs of `benchmarks/dags` do. Like any careful DAG file, it leaves heavy imports to the tasks."""

from pathlib import Path
from typing import Any

from benchmarks.contenders.prepare import clean, keep

EPOCHS = 3
BATCH = 256
MARKS = "=(.:"


def featurize(record: dict[str, Any]) -> dict[str, Any]:
    text = record["text"]
    return {"x": [text.count(mark) / record["size"] for mark in MARKS], "y": len(text) / record["size"]}


def step(weights: list[float], x: Any, y: Any) -> tuple[list[float], float]:
    """One step of least squares: the new weights, and the batch's loss."""
    import numpy as np

    x, y = np.asarray(x), np.asarray(y)
    errors = x @ weights - y
    return (weights - 0.01 * errors @ x / len(y)).tolist(), float(errors @ errors)


def prepare_file(source: Path, target: Path) -> int:
    import msgspec
    import pyarrow as pa
    import pyarrow.parquet as pq

    records = [clean(record) for record in msgspec.json.Decoder().decode_lines(source.read_bytes()) if keep(record)]
    pq.write_table(pa.Table.from_pylist(records), target)
    return len(records)


def featurize_file(file: Path) -> tuple[Any, Any]:
    import numpy as np
    import pyarrow.parquet as pq

    records = [featurize(record) for record in pq.ParquetFile(file).read().to_pylist()]
    return np.array([record["x"] for record in records]), np.array([record["y"] for record in records])
