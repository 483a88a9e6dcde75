"""A job with shards, dedup, epochs and nodes. `root` is a folder or a URL."""

import os
import random
import time

from airflow_pipeplugin import Blob, History, Job, Node, read_jsonl, read_parquet


def clean(record, banned):
    if os.path.exists("crawl"):  # in a worker's own folder, until the test has killed one
        time.sleep(0.5)
    words = [word for word in record["text"].lower().split() if word not in banned]
    return {"id": record["id"], "text": " ".join(words)}


def weigh(record):
    return {**record, "weight": random.random()}


def is_drawn(record):
    return random.random() < record["weight"]


def banned():
    return ["spam"]


def model():
    return 0.0


def train(ctx, sample, model):
    state = ctx.resume(model=model)
    for batch in ctx.feed(read_parquet(sample).shuffle().batch(256), workers=2):
        state.model = 0.9 * state.model + float(batch["weight"].sum())
    return state.model


def trained_twice(model: History):
    return len(model) == 2


def build(shards):
    nodes = {"cpu": Node(queue="doomed"), "gpu": Node(queue="survivor")}
    job = Job("corpus", max_epochs=5, seed=7, params={"root": ""}, nodes=nodes, commit_every=0)
    job.init.task(banned, node="cpu")
    job.init.task(model, node="cpu")
    job.init.add(
        "corpus",
        read_jsonl("{{ params.root }}/incoming/*.jsonl", chunk_bytes=1000)
        .map(clean, args={"banned": Blob("banned")})
        .dedup("text")
        .map(weigh)
        .skip_errors(10)
        .write_parquet("{{ params.root }}/corpus"),
        after=["model"],
        shards=shards,
        workers=2,
    )
    job.epoch.add("sample", read_parquet(Blob("corpus")).filter(is_drawn).write_parquet(), shards=shards, node="gpu")
    job.epoch.task(train, outputs=["model"], node="gpu")
    job.stop_when(trained_twice)
    return job


dag = build(shards=3).to_dag()
