"""A job that is killed in init, fails in its third epoch, and waits in its sixth until the test lets it go on."""

import os
import signal
import time
from pathlib import Path

from airflow.sdk import DAG, task

from airflow_pipeplugin import DataWorkerOperator, History, Job, JobTaskGroup, from_items, read_jsonl, read_parquet

CONTROL = Path(os.environ["PAGE_CONTROL"])
QUICK_RETRY = {"retry_delay": 0}

with (CONTROL / "importers").open("a") as importers:
    print(os.getpid(), file=importers)

job = Job("reviews", max_epochs=8, commit_every=0, params={"rate": 0.6})


def first_time(event):
    try:
        (CONTROL / event).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def score(record):
    time.sleep(0.0005)
    if record["id"] == 3000 and first_time("killed"):
        os.kill(os.getppid(), signal.SIGKILL)
    return {**record, "stars": int(record["stars"])}


def featurize(record):
    return {**record, "length": len(record["text"])}


job.init.add("corpus", read_jsonl(CONTROL / "incoming").map(score).skip_errors(9).write_parquet(), **QUICK_RETRY)


@job.init.task(outputs=["loss", "vocabulary"])
def model():
    return 2.4, ["good", "bad"]


@job.epoch.task(outputs=["loss", "accuracy"], **QUICK_RETRY)
def train(ctx, corpus, loss, rate):
    state = ctx.resume(seen=0)
    for batch in ctx.feed(read_parquet(corpus).map(featurize).batch(100), workers=0):
        state.seen += len(batch["id"])
        time.sleep(0.03)
        if ctx.epoch == 3 and state.seen > 2000 and first_time("failed"):
            raise ConnectionError("the feature store <fs-2> went away")
        while ctx.epoch == 6 and state.seen > 3000 and not (CONTROL / "go").exists():
            time.sleep(0.1)
    loss = 0.3 + (loss - 0.3) * rate
    return loss, 1 - loss / 3


@job.download.task
def best(accuracy: History):
    return max(accuracy)


@job.exit.task(always=True)
def release() -> None:
    pass


dag = job.to_dag()

with DAG("own_workspace"):
    pipe = from_items([{"n": 1}]).write_jsonl()
    DataWorkerOperator(task_id="copy", pipe=pipe, workspace=str(CONTROL / "elsewhere"))

with DAG("in_a_bucket"):
    sharded = Job("sharded", workspace=os.environ["PAGE_BUCKET"])
    sharded.init.add("rows", from_items([{"n": n} for n in range(7)]).write_jsonl(), shards=2)
    JobTaskGroup(sharded)

with DAG("no_job"):
    task(lambda: None, task_id="nothing")()
