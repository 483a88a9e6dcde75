"""Jobs that tests interrupt and clear."""

import os
from pathlib import Path

from airflow_pipeplugin import History, Job, from_items
from tests.airflow.control import Control

QUICK_RETRIES = {"retry_delay": 0}

reference = Job("reference", max_epochs=10)


@reference.init.task
def total():
    Control.of_this_run().note("init", "ran")
    return 100


@reference.epoch.task(outputs=["total", "ran_out"])
def add(ctx, total):
    control = Control.of_this_run()
    state = ctx.resume(total=total)
    feed = ctx.feed(from_items([{"n": n} for n in range(10)]), batches=3, workers=0)
    try:
        for record in feed:
            control.note("added", record["n"])
            control.hold(f"attempt_{ctx.attempt}_at_{record['n']}")
            state.total += record["n"]
            ctx.checkpoint()
    except BaseException as error:
        control.note("errors", type(error).__name__)
        raise
    return state.total, feed.exhausted


@reference.stop_when
def data_ran_out(ran_out):
    return ran_out or Control.of_this_run().is_set("stop_early")


@reference.download.task
def totals(total: History):
    return list(total)


reference.to_dag(default_args=QUICK_RETRIES)


def square(record):
    control = Control.of_this_run()
    control.note("squared", record["n"])
    if record["n"] == 150:
        control.hold("hold")
    return {"n": record["n"], "square": record["n"] ** 2}


def squares_job(name, **options):
    job = Job(name, commit_every=0)
    numbers = from_items([{"n": n} for n in range(200)])
    job.init.add("squares", numbers.map(square).write_parquet(), workers=2, **options)
    return job


squares_job("squares").to_dag()
squares_job("impatient", execution_timeout=3600).to_dag(default_args=QUICK_RETRIES)


def move_to_another_machine(context):
    """Each attempt after the first sees a folder of its own, as it would on a worker that shares none."""
    if context["ti"].try_number > 1:
        os.environ["PIPEPLUGIN_WORKSPACE"] = str(Path(Control.of_this_run().folder, "elsewhere"))


squares_job("unshared", pre_execute=move_to_another_machine, retries=1).to_dag(default_args=QUICK_RETRIES)
