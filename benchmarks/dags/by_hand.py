"""The same work as plain Airflow tasks, with a process pool, the native loop and files for values. It cannot resume."""

import json
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from airflow.sdk import DAG, LoopDecision, task, task_group

from benchmarks.contenders import hide
from benchmarks.contenders.prepare import WORKERS
from benchmarks.contenders.training import BATCH, EPOCHS, MARKS, featurize_file, prepare_file, step


def folder_of(run_id):
    return Path(os.environ["AIRFLOW_HOME"], "by_hand", run_id)


def in_pool(function, *arguments):
    hide("pandas")
    with ProcessPoolExecutor(WORKERS, mp_context=get_context("fork")) as pool:
        return list(pool.map(function, *arguments))


def epochs_so_far(run_id):
    return [json.loads(file.read_text()) for file in sorted(folder_of(run_id).glob("epoch-*.json"))]


@task
def corpus(params, run_id):
    import pyarrow.parquet  # noqa: F401  # once, before the pool forks

    folder = folder_of(run_id)
    folder.mkdir(parents=True)
    sources = sorted(Path(params["source"]).iterdir())
    counts = in_pool(prepare_file, sources, [folder / f"{source.stem}.parquet" for source in sources])
    (folder / "records").write_text(str(sum(counts)))


@task
def train(run_id):
    import numpy as np
    import pyarrow.parquet  # noqa: F401

    earlier = epochs_so_far(run_id)
    weights, total = earlier[-1]["weights"] if earlier else [0.0] * len(MARKS), 0.0
    parts = in_pool(featurize_file, sorted(folder_of(run_id).glob("*.parquet")))
    x, y = map(np.concatenate, zip(*parts, strict=True))
    for start in range(0, len(y), BATCH):
        weights, loss = step(weights, x[start : start + BATCH], y[start : start + BATCH])
        total += loss
    (folder_of(run_id) / f"epoch-{len(earlier)}.json").write_text(json.dumps({"weights": weights, "loss": total}))


def enough(**context):
    return LoopDecision(stop=len(epochs_so_far(context["run_id"])) >= EPOCHS)


@task
def best(run_id):
    epochs, folder = epochs_so_far(run_id), folder_of(run_id)
    result = {
        "records": int((folder / "records").read_text()),
        "losses": [epoch["loss"] for epoch in epochs],
        "weights": min(epochs, key=lambda epoch: epoch["loss"])["weights"],
    }
    (folder / "best.json").write_text(json.dumps(result))


@task_group
def epoch():
    train()


def add_tasks():
    (start := corpus()) >> epoch.loop(max_iterations=10, until=enough) >> best()
    return start


with DAG("by_hand", params={"source": ""}, auto_register=False) as dag:  # or it would count as the importer's too
    add_tasks()
