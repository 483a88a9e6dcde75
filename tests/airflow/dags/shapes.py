"""Jobs of several shapes, alone and inside other DAGs."""

import os
from pathlib import Path

from airflow.sdk import DAG, Asset, Connection, task, task_group

from airflow_pipeplugin import DataWorkerOperator, History, Job, JobTaskGroup, from_items, read_jsonl, read_parquet
from tests.airflow.control import Control

FOLDER = os.environ["CONTROL_FOLDER"]


def fail_if_set(flag):
    if Control.of_this_run().is_set(flag):
        raise ValueError(f"{flag} is set")


guarded = Job("guarded", max_epochs=2)


@guarded.init.task
def start():
    fail_if_set("fail_init")
    return 1


@guarded.epoch.task
def quick(ctx, start):
    fail_if_set("fail_epoch")
    return start + ctx.epoch


@guarded.epoch.task
def slow(start) -> None:
    Control.of_this_run().hold("hold")
    Control.of_this_run().note("order", "slow")


@guarded.exit.task(always=True)
def release(quick=None) -> None:
    Control.of_this_run().note("order", f"release {quick}")
    fail_if_set("fail_release")


@guarded.exit.task(after=["release"])
def celebrate() -> None:
    Control.of_this_run().note("order", "celebrate")


guarded.to_dag(default_args={"retries": 0})

sharded = Job("sharded", max_epochs=2)
repeats = from_items([{"n": n % 70, "at": n} for n in range(200)])
sharded.epoch.add("firsts", repeats.dedup("n").write_parquet(), shards=3)


@sharded.download.task
def places(firsts: History):
    return [[record["at"] for record in dataset] for dataset in firsts]


sharded.to_dag()


def noted(record):
    Control.of_this_run().note("mapped", record["n"])
    Control.of_this_run().hold(f"hold_at_{record['n']}")
    return record


split = Job("split")
split.init.add("rows", from_items([{"n": n} for n in range(4)]).map(noted).write_parquet(), shards=2)
split.to_dag(default_args={"retry_delay": 0})


def hold_the_shards(context):
    if context["ti"].task_id == "init.rows.hash":
        Control(Path(FOLDER, context["run_id"])).hold("hold")


changing = Job("changing")
lines = read_jsonl(FOLDER + "/{{ run_id }}/*.jsonl")
changing.init.add("rows", lines.dedup("n").write_parquet(), shards=2, pre_execute=hold_the_shards)
changing.to_dag(default_args={"retries": 0})

leaky = Job("leaky")


@leaky.init.task(retries=0)
def leak() -> None:
    raise ValueError(f"refused {Connection.get('store').password}")


leaky.to_dag()

scale = Job("scale", params={"factor": 2}, external=["numbers", "label"])
scale.init.add("table", from_items([{"n": 1}, {"n": 2}]).write_parquet())


@scale.epoch.task
def scaled(numbers, factor, label):
    return {"label": label, "numbers": [number * factor for number in numbers]}


@task
def make_numbers():
    return [1, 2, 3]


@task
def report(name, value):
    Control.of_this_run().note(name, value)


with DAG("embedded"):
    group = JobTaskGroup(scale, inputs={"numbers": make_numbers(), "label": "{{ left as it is }}"})
    report("scaled", group.output("scaled"))
    report("table", group.output("table"))

with DAG("fanned_out"):

    @task_group
    def each(numbers):
        report("scaled", JobTaskGroup(scale, inputs={"numbers": numbers, "label": ""}).output("scaled"))

    each.expand(numbers=[[1], [5]])

needy = Job("needy", external=["absent"])
needy.init.task(lambda absent: absent, name="reader")
needy.exit.task(lambda: Control.of_this_run().note("order", "release"), name="release", always=True)
needy.to_dag()

foldered = Job("foldered")
foldered.init.task(lambda ctx: ctx.folder(), name="files")

with DAG("foldered"):
    JobTaskGroup(foldered).output("files")

STORE = f"s3://store@{os.environ['BUCKET']}"
remote = Job("remote", workspace=f"{STORE}/workspace")
remote.init.add("rows", from_items([{"n": n % 4} for n in range(6)]).write_jsonl(STORE + "/rows"), workers=2)
remote.init.add("distinct", read_jsonl(STORE + "/rows").dedup("n").write_parquet(), workers=2)


@remote.download.task
def total(ctx, distinct) -> None:
    Control.of_this_run().note("total", sum(record["n"] for record in ctx.feed(read_parquet(distinct), workers=1)))


remote.to_dag()

DAILY = FOLDER + "/out/{{ params.name }}/{{ ds }}"

with DAG("alone", params={"name": "default"}):
    copy = DataWorkerOperator(
        task_id="copy-day", pipe=read_jsonl(FOLDER + "/{{ run_id }}/{{ ds }}.jsonl").write_parquet(DAILY), workers=2
    )
    report("url", copy.output)

with DAG("consumer", schedule=[Asset(DAILY)]):

    @task
    def count(triggering_asset_events):
        for event in triggering_asset_events[Asset(DAILY)]:
            records = list(read_parquet(event.extra["url"]))
            Control(Control.of_this_run().folder.parent / event.source_run_id).note("consumed", records)

    count()
