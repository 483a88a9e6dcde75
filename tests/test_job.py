from __future__ import annotations

import datetime
import functools
import subprocess
import sys

import pytest

import airflow_pipeplugin as pp
from airflow_pipeplugin import History, InvalidJobError, Job, from_items, read_jsonl
from airflow_pipeplugin import History as Past
from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.model import required_inputs
from airflow_pipeplugin.steps import Every, Loop, Op, Parallel, Queue, Serial, StopIf
from tests.support.steps import bump, read, write


def task_of(function, **options):
    job = Job("j")
    assert job.init.task(**options)(function) is function
    return job.compile().plan.tasks[0]


def writers(job, task_id):
    [blob] = job.compile().tasks[task_id].inputs
    return [f"{pb.Writer.Kind.Name(writer.kind)} {writer.task}".strip() for writer in blob.writers]


def edges(job):
    return {task.name: [other.partition(".")[2] for other in task.upstream] for task in job.check().plan.tasks}


def test_parameters_are_inputs_and_those_with_defaults_are_optional():
    def train(ctx, model, rate=0.1, *others, **more): ...

    task = task_of(train)
    assert (task.id, task.outputs) == ("init.train", ["train"])
    assert [(blob.name, blob.optional) for blob in task.inputs] == [("model", False), ("rate", True)]


def test_outputs_follow_the_name_the_annotation_and_the_option():
    def quiet() -> None: ...

    class Model:
        def __init__(self) -> None: ...

    assert task_of(quiet).outputs == task_of(quiet, name="other").outputs == task_of(Model, outputs=[]).outputs == []
    assert task_of(Model).outputs == ["Model"]
    assert task_of(lambda: 1, name="one").outputs == task_of(quiet, outputs="one").outputs == ["one"]


def test_history_is_seen_however_it_is_spelt():
    def strings(a: History, b: pp.History, c: Past[float], d: History | None, e: list, f: Unknown): ...  # noqa: F821

    def objects(a, b, c, d, e, f): ...

    objects.__annotations__ = {"a": History, "b": "History", "c": History[float], "d": History | None, "e": list}
    for function in (strings, objects, functools.partial(strings), functools.wraps(strings)(lambda **blobs: None)):
        assert [blob.name for blob in task_of(function).inputs if blob.history] == list("abcd")


def test_history_is_seen_in_aliases_and_beside_names_that_only_a_type_checker_knows():
    source = (
        "type Losses = Past[float]\ntype Of[T] = Past[T] | Unknown\ntype Tree = list[Tree] | Unknown\n"
        "def lazy(a: Past | Unknown, b: Unknown | Past[float], c: Losses, d: Of[int], e: Tree, f: Unknown): ..."
    )
    exec(compile(source, "job.py", "exec", dont_inherit=True), scope := {"Past": Past})
    assert [blob.name for blob in task_of(scope["lazy"]).inputs if blob.history] == list("abcd")


def test_what_a_partial_fixes_is_no_input():
    def train(first, model, rate): ...

    task = task_of(functools.partial(train, 1, rate=0.5))
    assert (task.name, [blob.name for blob in task.inputs]) == ("train", ["model"])


def test_a_task_reads_the_latest_earlier_write_then_the_previous_epochs_then_an_earlier_groups():
    job = Job("j", max_epochs=2, params={"x": 0})
    for group, name in [(job.exit, "e"), (job.init, "a"), (job.epoch, "b"), (job.epoch, "c"), (job.download, "d")]:
        group.add(name, bump("x"), outputs="x")
    job.stop_when(lambda x: False)
    assert writers(job, "init.a") == ["PARAM"]
    assert writers(job, "epoch.b") == ["PREVIOUS epoch.c", "THIS init.a"]
    assert writers(job, "epoch.c") == ["THIS epoch.b"]
    assert writers(job, "stop.lambda") == ["THIS epoch.c"]
    assert writers(job, "download.d") == ["LAST epoch.c"]
    assert writers(job, "exit.e") == ["THIS download.d"]


def test_a_history_includes_this_epoch_once_its_last_writer_has_run():
    def watch(loss: History) -> None: ...

    job = Job("j")
    job.epoch.task(watch, name="before")
    job.epoch.add("loss", write("loss"))
    job.epoch.task(watch, name="after")
    assert (writers(job, "epoch.before"), writers(job, "epoch.after")) == (["PREVIOUS epoch.loss"], ["THIS epoch.loss"])


def test_edges_follow_reads_and_after_and_nothing_else():
    job = Job("j")

    @job.init.task
    def first(): ...

    alone = job.init.add("alone", read())
    job.init.add("reader", read("first"))
    job.init.add("waiter", read(), after=[first, alone, "later"])
    job.init.add("later", read())
    job.epoch.add("next", read("first"), after="first")
    assert list(edges(job).items()) == [
        ("first", []),
        ("alone", []),
        ("reader", ["first"]),
        ("later", []),
        ("waiter", ["first", "alone", "later"]),
        ("next", []),
    ]


@pytest.mark.parametrize(
    ("source", "waits"),
    [
        ("out/{{ ds }}", True),
        ("./out/{{ds}}/*.jsonl", True),
        ("out", True),
        ("o*/**/*.jsonl", True),
        (["other", "out/*"], True),
        ("out/*.jsonl", False),
        ("output", False),
        ("out/{{ ds }}-old", False),
    ],
)
def test_reading_a_sinks_path_is_an_edge(source, waits):
    job = Job("j")
    job.init.add("reader", read_jsonl(source).write_jsonl())
    job.init.add("writer", from_items([]).write_jsonl("out/{{ ds }}"))
    assert edges(job)["reader"] == ["writer"] * waits


def test_after_a_function_that_several_tasks_share_means_this_groups_task():
    def shared(): ...

    job = Job("j")
    job.init.task(shared)
    job.epoch.task(shared, name="again")
    job.init.add("waiter", read(), after=shared)
    assert edges(job)["waiter"] == ["shared"]


def test_only_external_blobs_that_are_needed_are_required():
    job = Job("j", external=["*"])
    job.init.task(lambda needed, spare=1: 1, name="made")
    job.epoch.task(lambda made, model: 1, name="model")
    assert required_inputs(job.check().plan) == ["model", "needed"]


def test_other_options_are_kept_for_the_operator():
    job = Job("j", commit_every=datetime.timedelta(minutes=1))
    job.init.add("a", read(), retries=0, pool="gpu", version=2)
    compiled = job.compile()
    assert compiled.options["init.a"] == {"retries": 0, "pool": "gpu"}
    assert (compiled.commit_every, compiled.plan.max_epochs, compiled.plan.tasks[0].version) == (60, 1, "2")


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda: Job("j", params={"when": datetime.date.min}), "param 'when' must be a JSON value"),
        (lambda: Job("j", params={"ctx": 1}), "cannot name a param"),
        (lambda: Job("j", max_epochs=0), "max_epochs must be"),
        (lambda: Job("j", commit_every="5s"), "seconds or a timedelta"),
        (lambda: Job("j", nodes={"gpu": "gpu"}), "nodes must map"),
        (lambda: Job("j").init.add("a", print), "a function goes to `group.task`"),
        (lambda: Job("j").init.task("name"), "expected a function"),
        (lambda: Job("j", params=["rate"]), "params must be a dict"),
        (lambda: Job("j").init.add("a", read(), node=pp.Node()), "a key of the job's `nodes`"),
        (lambda: Job("j").init.add("a", read(), after=print), "`after` takes"),
        (lambda: Op(abs, inputs={"x": 1}), "an input must be a string"),
        (lambda: Queue("q", ["x"], None), "capacity must be a whole number"),
        (lambda: Serial(print), "wrap a function in Op"),
        (lambda: StopIf(print), "takes a blob's name"),
        (lambda: functools.reduce(Serial, [Op(print)] * 100), "nest at most 90 deep"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(build, says):
    with pytest.raises((TypeError, ValueError), match=says):
        build()


def test_the_deepest_steps_still_run_and_are_stored(tmp_path):
    job = Job("j", params={"x": 0})
    job.download.add("x", functools.reduce(lambda step, _: Loop(step, times=1), range(89), bump("x")))
    assert pb.Plan.FromString(job.compile().plan.SerializeToString()).name == "j"
    assert job.run(workspace=tmp_path)["x"] == 1


def test_steps_that_stop_before_writing_hand_on_the_latest_value(tmp_path):
    job = Job("j", max_epochs=4, params={"best": 0})
    skip = Op(lambda ctx: ctx.epoch != 2, outputs="skip")
    job.epoch.add("best", Serial(skip, StopIf("skip"), Op(lambda ctx: 10 * ctx.epoch, outputs="best")))

    @job.download.task
    def all_best(best: History):
        return list(best)

    assert job.run(workspace=tmp_path)["all_best"] == [0, 20, 20, 20]


def test_what_a_reporter_surely_writes_is_no_input(tmp_path):
    job = Job("j", params={"x": -1})
    job.download.add("y", Serial(Parallel(write("z"), Every(60, Op(abs, inputs="x", outputs="y"))), bump("y")))
    assert job.run(workspace=tmp_path)["y"] == 2


def test_a_job_with_errors_neither_runs_nor_becomes_a_dag(tmp_path):
    job = Job("j")
    job.init.add("a", read("missing"))
    for start in (job.to_dag, lambda: job.run(workspace=tmp_path)):
        with pytest.raises(InvalidJobError, match="undefined-blob"):
            start()
    assert list(tmp_path.iterdir()) == []


def test_building_and_checking_load_no_heavy_library():
    script = """
import sys
from airflow_pipeplugin import Job, read_csv, to_string
job = Job("j")
job.init.add("corpus", read_csv("s3://conn@bucket/x.csv").map(dict).dedup("text").write_parquet())
job.download.task(lambda corpus: 1, name="size")
job.check(), to_string(job)
print(sorted({"airflow", "fsspec", "numpy", "pendulum", "pyarrow", "torch"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
