import inspect
import pickle

import pytest

from airflow_pipeplugin import Blob, History, InvalidJobError, Job, Node, analyze, from_items, mix, read_jsonl
from airflow_pipeplugin.steps import Every, Instances, Loop, Op, Parallel, Queue, Serial, StopIf
from tests.support.steps import bump, codes, errors, job_of, read, source_line, write

q = Queue("q", ["value"], 2)
WRITER, READER = Loop(q.put("old"), times=3), Loop(q.get("got"))
STOP = StopIf("old")


def only_error(obj):
    [finding] = errors(obj)
    return finding


@pytest.mark.parametrize(
    ("code", "step"),
    [
        ("undefined-blob", Serial(read("x"), write("x"))),
        ("undefined-blob", Loop(bump("x"), times=2)),
        ("undefined-blob", Parallel(write("x"), read("x"))),
        ("undefined-blob", Serial(Instances(2, write("x")), read("x"))),
        ("undefined-blob", Serial(Serial(write("y"), Every(1, read("x"))), write("x"))),
        ("undefined-blob", StopIf("x")),
        ("undefined-blob", Parallel(q.put("x"), READER)),
        ("maybe-undefined", Serial(Loop(STOP, write("x")), read("x"))),
        ("maybe-undefined", Serial(Loop(write("x"), times=0), read("x"))),
        ("maybe-undefined", Serial(Parallel(WRITER, READER), read("got"))),
        ("maybe-undefined", Serial(Parallel(WRITER, q.get("got")), read("got"))),
        ("maybe-undefined", Serial(Loop(Parallel(STOP, Serial(write("y"), write("x")))), read("x"))),
        ("maybe-undefined", Instances(2, STOP, write("x"), finish=read("x"))),
        ("maybe-undefined", Parallel(STOP, Instances(2, write("y"), write("x"), finish=read("x")))),
        ("write-conflict", Parallel(write("x"), write("x"))),
        ("write-conflict", Parallel(bump("old"), Serial(Loop(bump("old"), times=1)))),
        ("write-conflict", Instances(2, bump("old"))),
        ("write-conflict", Serial(write("x"), Instances(2, write("x")))),
        ("write-conflict", Serial(write("x"), Every(1, write("x")))),
        ("read-write-race", Parallel(read("old"), write("old"))),
        ("read-write-race", Parallel(write("x"), Op(lambda x=0: None))),
        ("read-write-race", Serial(read("old"), Every(1, write("old")))),
        ("queue-misuse", WRITER),
        ("queue-misuse", READER),
        ("queue-misuse", Parallel(WRITER, Loop(q.get("a", "b")))),
        ("queue-misuse", Parallel(q.put(), READER)),
        ("queue-misuse", Serial(WRITER, READER)),
        ("queue-misuse", Instances(2, q.put("old"), q.get("got"))),
        ("queue-misuse", Serial(Parallel(WRITER), Parallel(READER))),
        ("queue-misuse", Parallel(Every(1, q.put("old")), READER)),
        ("queue-misuse", Parallel(WRITER, Loop(Queue("q", ["value"], 3).get("got")))),
        ("queue-misuse", Parallel(Queue("z", ["v"], 0).put("old"), Queue("z", ["v"], 0).get("got"))),
        ("endless-loop", Loop(write("x"))),
        ("endless-loop", Loop(Loop(STOP))),
        ("endless-loop", Loop(Parallel(q.put("old"), q.get("got")))),
        ("bad-task", Loop(write("x"), times=-1)),
        ("bad-task", Instances(0, write("x"))),
        ("bad-task", Every(0, write("x"))),
        ("bad-task", Parallel(WRITER, Loop(q.get("got", n=0)))),
        ("bad-task", Op(lambda: 1, rate=0.1)),
        ("bad-task", Op(lambda a, b: 1, inputs=["old"])),
        ("bad-task", Op(lambda: 1, inputs=["old"])),
        ("bad-task", Op(lambda: (1, 2), outputs=["x", "x"])),
        ("bad-task", Op(lambda: 1, outputs=["ctx"])),
        ("bad-task", Op(lambda: (yield))),
    ],
)
def test_a_mistake_in_steps_gives_exactly_its_finding(code, step):
    assert codes(job_of(step, old=1)) == [code]


@pytest.mark.parametrize(
    "step",
    [
        Serial(Loop(write("x"), STOP), read("x")),
        Serial(Loop(Loop(STOP), write("x"), times=1), read("x")),
        Serial(STOP, write("x"), read("x")),
        Serial(Loop(STOP, write("old")), read("old")),
        Serial(Loop(STOP, write("x")), Op(lambda x=0: None)),
        Loop(Parallel(STOP, write("x")), read("x")),
        Serial(Parallel(write("x"), write("y")), read("x", "y")),
        Serial(Parallel(Serial(write("x"), q.put("x")), READER), write("y"), read("x", "y")),
        Parallel(read("old"), read("old")),
        Parallel(Loop(bump("old"), times=3), Every(1, read("old"))),
        Parallel(write("x"), Serial(write("y"), Every(1, read("x")))),
        Serial(Parallel(write("x"), Every(1, Op(abs, inputs=["x"], outputs="y"))), read("y")),
        Instances(2, bump("x"), setup=write("x"), finish=read("x")),
        Parallel(Instances(2, write("x"), read("x")), write("x")),
        Parallel(Instances(2, WRITER), Instances(2, READER)),
        Loop(Parallel(WRITER, READER), times=2),
    ],
)
def test_sound_steps_have_no_finding(step):
    assert analyze(job_of(step, old=1)) == []


def test_instances_conflict_over_a_new_blob_that_is_an_output():
    assert codes(job_of(Instances(2, write("x")), ["x"])) == ["write-conflict"]


def test_a_misspelt_name_gets_the_nearest_one_at_the_users_line():
    job = Job("j")
    job.init.add("model", write("model"))

    @job.epoch.task
    def train(modle): ...

    finding = only_error(job)
    assert (finding.file, source_line(finding)) == (__file__, "@job.epoch.task")
    assert "did you mean 'model'?" in finding.message


def test_a_finding_in_steps_is_at_the_line_of_its_step():
    step = Serial(
        Op(lambda: 1, outputs=["x"]),
        Op(lambda x, missing: None),
    )
    assert source_line(only_error(step)) == "Op(lambda x, missing: None),"


@pytest.mark.parametrize(
    ("reader", "writer", "outputs", "hint"),
    [
        ("init", "init", ["x"], "init.b writes it later, at"),
        ("init", "download", ["x"], "download.b writes it later, at"),
        ("epoch", "epoch", ["x"], "the first epoch lacks it"),
        ("exit", "init", [], "private to init.b"),
    ],
)
def test_an_undefined_blob_points_at_the_write_that_is_out_of_reach(reader, writer, outputs, hint):
    job = Job("j")
    getattr(job, reader).add("a", read("x"))
    getattr(job, writer).add("b", write("x"), outputs=outputs)
    assert hint in only_error(job).message


def test_pipes_and_stop_conditions_are_covered_in_one_pass():
    job = Job("j", max_epochs=2)
    job.init.add("a", read_jsonl(Blob("files")).map(dict, args={"k": Blob("vocab")}).write_jsonl())
    job.stop_when(lambda loss: True)
    assert [finding.message.split("'")[1] for finding in errors(job)] == ["files", "vocab", "loss"]


def test_external_patterns_are_exempt():
    job = Job("j", external=["raw_*"])
    job.init.add("a", read("raw_text", "other"))
    assert "'other'" in only_error(job).message


@pytest.mark.parametrize(("reader", "writer"), [("init", "epoch"), ("download", "init")])
def test_a_history_needs_an_epoch_before_it(reader, writer):
    def best(loss: History): ...

    job = Job("j")
    getattr(job, writer).add("loss", write("loss"))
    getattr(job, reader).task(best)
    assert codes(job) == ["undefined-blob"]


def test_an_output_after_a_stop_is_doubtful_unless_it_had_a_value():
    def build(*first):
        job = Job("j", params={"old": 1})
        job.init.add("x", Serial(*first))
        job.epoch.add("x", Serial(STOP, write("x")))
        job.download.task(lambda x: None, name="use")
        return job

    assert 'name="use"' in source_line(only_error(build()))
    assert codes(build()) == codes(job_of(Serial(STOP, write("x")), ["x"], old=1)) == ["maybe-undefined"]
    assert codes(build(write("x"))) == []


def test_an_always_task_needs_defaults_for_what_tasks_write():
    job = Job("j", params={"rate": 1})
    job.init.add("lock", write("lock"))
    job.exit.task(lambda rate, lock=None: None, name="careful", always=True)
    job.exit.task(lambda lock: None, name="careless", always=True)
    finding = only_error(job)
    assert (finding.code, finding.task) == ("maybe-undefined", "exit.careless")


@pytest.mark.parametrize(("after", "expected"), [([], ["write-conflict"]), (["a"], []), (["between"], [])])
def test_two_writers_need_a_chain_of_edges(after, expected):
    job = Job("j")
    job.init.add("a", write("x"), outputs=["x"])
    job.init.add("between", read("x"))
    job.init.add("b", write("x"), outputs=["x"], after=after)
    assert codes(job) == expected


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("out", "out/val"),
        ("out/val", "out"),
        ("out/{{ ds }}", "./out/{{ds}}/"),
        ("s3://a@bucket/x", "s3://bucket/x/"),
        ("/x", "file:///x"),
    ],
)
def test_two_tasks_cannot_write_one_path(first, second):
    job = Job("j")
    job.init.add("a", from_items([]).write_jsonl(first))
    job.exit.add("b", from_items([]).write_parquet(second))
    assert codes(job) == ["write-conflict"]


def test_a_blob_in_a_nodes_workspace_is_out_of_reach_until_it_is_published():
    job = Job("j", nodes={"gpu": Node(workspace="/scratch"), "cpu": Node(queue="cpu")})
    job.init.add("data", write("data"), node="cpu")
    job.epoch.add("model", Serial(read("data"), write("model")), node="gpu")
    job.exit.add("use", read("model"))
    assert codes(job) == ["wrong-node"]
    job.download.add("model", bump("model"), node="gpu")
    assert codes(job) == []
    job.exit.add("lost", read(), node="tpu")
    assert "no node 'tpu'" in only_error(job).message


@pytest.mark.parametrize(
    "body",
    [
        lambda big: Op(lambda table: None, table=big),
        lambda big: Serial(*(Op(lambda table: None, table={"k": [big[: 2**24]]}) for _ in range(4))),
        lambda big: mix([from_items([{"text": big}])]).write_jsonl(),
    ],
)
def test_a_task_of_64_mib_is_too_large(body):
    job = Job("j")
    job.init.add("big", body("x" * 2**26))
    finding = only_error(job)
    assert finding.code == "task-too-large"
    assert "is 64.0 MiB" in finding.message


def test_a_task_just_under_the_limit_passes_and_arrays_count():
    import numpy as np

    assert codes(Op(lambda table: None, table=np.zeros(2**26 - 1024, "u1"))) == []
    assert codes(Op(lambda table: None, table=np.zeros(2**23))) == ["task-too-large"]


PIPE = from_items([]).write_jsonl()


@pytest.mark.parametrize(
    ("name", "body", "options", "says"),
    [
        ("taken", read(), {}, "already declared"),
        ("a b", read(), {}, "cannot name a task"),
        ("t", from_items([]), {}, "no sink"),
        ("t", write("x"), {"outputs": ["y"]}, "no step writes the output 'y'"),
        ("t", read(), {"always": True}, "only an exit task"),
        ("t", read(), {"shards": 2}, "are for a pipe"),
        ("t", read(), {"workers": 2}, "are for a pipe"),
        ("t", read(), {"retries": -1}, "retries must be"),
        ("t", read(), {"trigger_rule": "all_done"}, "always=True"),
        ("t", read(), {"after": ["nobody"]}, "`after` names 'nobody'"),
        ("t", read(), {"after": "t"}, "`after` names 't'"),
        ("t", read(), {"output": "x"}, "did you mean `outputs`?"),
        ("t", PIPE, {"num_workers": 2}, "did you mean `workers`?"),
        ("t", PIPE, {"inputs": ["x"]}, "`inputs` is for a function"),
        ("t", read_jsonl("in/{{ ds }/*").write_jsonl(), {}, "broken template"),
        ("t", from_items([]).write_jsonl("out/{{ ds"), {}, "broken template"),
        ("t", PIPE, {"workers": "2"}, "workers must be"),
        ("t", PIPE, {"shards": 0}, "shards must be"),
        ("t", PIPE, {"outputs": ["a", "b"]}, "one output"),
        ("t", from_items([]).take(3).write_jsonl(), {"shards": 2}, "move it to a following task"),
        ("t", from_items([]).shuffle().write_jsonl(), {"shards": 2}, "move it to a following task"),
    ],
)
def test_a_bad_declaration_says_what_does_not_fit(name, body, options, says):
    job = Job("j")
    job.init.add("taken", read())
    job.init.add(name, body, **options)
    finding = only_error(job)
    assert (finding.code, source_line(finding)) == ("bad-task", "job.init.add(name, body, **options)")
    assert says in finding.message


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("worker", "workers"),
        ("max_workers", "workers"),
        ("num_shards", "shards"),
        ("retry", "retries"),
        ("max_retries", "retries"),
        ("nmae", "name"),
        ("Node", "node"),
    ],
)
def test_a_misspelt_option_stops_a_local_run(typed, meant, tmp_path):
    job = Job("j")
    job.download.add("t", PIPE, **{typed: 2})
    with pytest.raises(InvalidJobError, match=rf"no option `{typed}`; did you mean `{meant}`\? \[bad-task\]"):
        job.run(workspace=tmp_path)


def test_no_option_of_airflows_is_taken_for_a_misspelling():
    from airflow.sdk import BaseOperator

    options = inspect.signature(BaseOperator.__init__).parameters.keys() - {"self", "task_id", "trigger_rule"}
    job = Job("j")
    job.init.add("t", read(), **dict.fromkeys(options))
    assert "outlets" in options
    assert codes(job) == []


def test_tasks_that_wait_for_each_other_are_named():
    job = Job("j")
    job.init.add("follower", read(), after="b")
    job.init.add("a", write("a"), after="b")
    job.init.add("b", read("a"))
    assert "wait for each other: a, b" in only_error(job).message


def test_a_job_needs_a_legal_name_and_a_stop_condition_needs_a_limit():
    job = Job("my job")
    job.stop_when(lambda: True)
    assert codes(job) == ["bad-task", "bad-task"]


def test_an_unread_blob_of_init_or_epoch_is_a_warning():
    job = Job("j")
    for group in (job.init, job.epoch, job.download, job.exit):
        group.add(group.name, write(group.name))
    job.init.add("exported", from_items([]).write_jsonl("out"))
    assert [(f.code, f.severity, f.task) for f in analyze(job)] == [
        ("unused-blob", "warning", "epoch.epoch"),
        ("unused-blob", "warning", "init.init"),
    ]
    job.check()


def test_a_group_or_a_task_is_judged_within_its_job():
    job = Job("j")
    job.init.add("x", Serial(read("lost"), write("x")))
    good = job.download.add("good", read("x"))

    @job.download.task
    def bad(x, missing): ...

    assert analyze(good) == []
    assert analyze(bad) == analyze(job.download) == analyze(job)[:1]
    with pytest.raises(TypeError, match="not int"):
        analyze(3)


def test_analysis_runs_no_user_code():
    class Touchy:
        def __repr__(self):
            raise AssertionError

        __call__ = __len__ = __reduce__ = __repr__

    assert codes(Serial(Op(Touchy()), Op(lambda value: 1 / 0, value=[Touchy()] * 2000))) == []


def test_the_error_lists_every_finding_and_can_be_pickled():
    with pytest.raises(InvalidJobError) as raised:
        job_of(read("one", "two")).run()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert str(copy) == str(raised.value)
    assert [line.endswith("[undefined-blob]") for line in str(copy).splitlines()] == [False, True, True]
