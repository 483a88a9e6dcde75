"""The hand-written tasks, with what a job asks of Airflow itself: a first task, and requests to the state store."""

from airflow.sdk import DAG, task

from benchmarks.dags.by_hand import add_tasks


def claim(context):
    context["task_state_store"].get("token")
    context["task_state_store"].set("token", "0")


def claim_and_remember(context):
    claim(context)
    context["task_state_store"].set("progress", {})


@task(pre_execute=claim)
def first():
    pass


with DAG("bare", params={"source": ""}, default_args={"pre_execute": claim_and_remember}):
    first() >> add_tasks()
