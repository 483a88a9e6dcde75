import ast
import dataclasses
import subprocess
import sys
from functools import partial

import pytest

from airflow_pipeplugin import Blob, History, Job, Node, from_items, mix, read_csv, to_string
from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.printer import print_plan
from airflow_pipeplugin.steps import Every, Instances, Loop, Op, Parallel, Queue, Serial, StopIf, debug


def train(model, rate): ...


def report(loss) -> None: ...


def converged(loss: History): ...


def show(value): ...


@pytest.fixture
def job():
    queue = Queue("batches", ["x"], 2)
    job = Job("demo", max_epochs=3, params={"size": 8}, nodes={"gpu": Node(queue="gpu")})
    job.init.add("corpus", read_csv("in.csv").map(show, args={"value": Blob("size")}).write_parquet(), workers=2)
    readers = Instances(2, Loop(queue.get("x", n=3), StopIf("x")), setup=Op(show, value=1), finish=queue.close())
    steps = Parallel(Loop(queue.put("corpus"), times=4), readers, Every(0.5, debug(Op(report))), Serial())
    job.epoch.add("loss", Serial(Op(train, outputs="loss", rate=0.1), steps), node="gpu")
    job.stop_when(converged)
    job.exit.task(report, always=True)
    return job


PYTHON = """\
with Job('demo', max_epochs=3, params={'size': 8}) as job:
    with job.init:
        with Task('corpus', workers=2, outputs=[corpus]):
            corpus = read_csv('in.csv').map(show, args={'value': Blob('size')}).write_parquet()
    with job.epoch:
        with Task('loss', node='gpu', outputs=[loss]):
            with Serial():
                loss = train(model, rate=0.1)
                with Parallel():
                    with Loop(times=4):
                        batches.put(corpus)
                    with Instances(2):
                        with Setup():
                            show = show(value=1)
                        with Loop():
                            x = batches.get(n=3)
                            StopIf(x)
                        with Finish():
                            batches.close()
                    with Every(0.5):
                        with debug():
                            report(loss)
                    with Serial():
                        pass
        stop_when(converged(History(loss)))
    with job.download:
        pass
    with job.exit:
        with Task('report', always=True, outputs=[]):
            report(loss)"""


def test_the_python_style_shows_the_whole_job_as_valid_python(job):
    assert to_string(job) == PYTHON
    ast.parse(PYTHON)


def test_the_compact_style_drops_what_can_be_told_from_the_rest(job):
    assert to_string(job.exit, style="compact") == "with exit:\n  report(loss)  # always=True"
    assert "\n    with task('loss', node='gpu', outputs=[loss]):\n      with serial:\n" in to_string(job, "compact")
    assert len(to_string(job, "compact")) < 0.8 * len(PYTHON)


def test_a_stored_plan_prints_the_same(job):
    assert print_plan(pb.Plan.FromString(job.compile().plan.SerializeToString())) == PYTHON


def test_a_group_a_task_and_a_step_print_alone(job):
    assert to_string(job.download) == "with job.download:\n    pass"
    assert to_string(report) == "with Task('report', always=True, outputs=[]):\n    report(loss)"
    assert to_string(converged) == "stop_when(converged(History(loss)))"
    assert to_string(Op(partial(train, rate=0.1), outputs="loss")) == "loss = train(model, rate=0.1)"


def test_a_mix_shows_its_pipes():
    task = Job("j").init.add("both", mix([from_items([{"a": 1}]), read_csv("b.csv").take(2)]).write_jsonl())
    assert "mix([from_items(" in to_string(task)
    assert "read_csv('b.csv').take(2)]" in to_string(task)


def test_prefixes_are_factored_without_changing_the_order():
    step = Op(max, inputs=["enc/w", "enc/b", "x", "enc/c", "d/1/w", "d/1/b"], outputs=["o/1/a", "o/2/a"])
    assert to_string(step, factor_prefixes=True) == "o/[1/a, 2/a] = max(enc/[w, b], x, enc/c, d/1/[w, b])"
    assert "enc/w, enc/b" in to_string(step)


@dataclasses.dataclass
class Settings:
    rate: float
    api_key: str


def holding_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("x" * 64, repr("x" * 64)),
        ("x" * 100, f"{'x' * 64!r}...<+36>"),
        (list(range(100)), f"{str(list(range(100)))[:64]}...<+326>"),
        (list(range(5000)), f"{str(list(range(5000)))[:64]}...<+{len(str(list(range(5000)))) - 64}>"),
        ("a\n\x1b[0m\u2028é", r"'a\n\x1b[0m\u2028é'"),
        (b"\0", r"b'\x00'"),
        ({"b", "a"}, "{'a', 'b'}"),
        ((object(),), "(<object>,)"),
        (holding_itself(), "[...]"),
        ("postgres://me:hunter2@db/x", "'postgres://me:***@db/x'"),
        ("https://host/a?v=1&X-Amz-Signature=abc", "'https://host/a?v=1&X-Amz-Signature=***'"),
        ("https://hunter2@host/a", "'https://***@host/a'"),
        ("s3://conn@bucket/a", "'s3://conn@bucket/a'"),
        ("host=db password=hunter2 user=me", "'host=db password=*** user=me'"),
        ({"token": "hunter2", "eos_token": "</s>"}, "{'token': '***', 'eos_token': '</s>'}"),
        ({"secret": b"hunter2"}, "{'secret': '***'}"),
        ({"password": "hunter2"}, "{'password': '***'}"),
        (Settings(0.1, "hunter2"), "Settings(rate=0.1, api_key='***')"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_constants_are_cut_escaped_and_free_of_secrets(value, text):
    assert to_string(Op(show, outputs=[], value=value)) == f"show(value={text})"


def test_control_characters_in_names_are_escaped():
    assert to_string(StopIf("a\nb")) == r"StopIf(a\nb)"


def test_the_text_is_the_same_in_every_process():
    script = (
        "from airflow_pipeplugin import steps, to_string\n"
        "print(to_string(steps.Op(dict, names=set('abcdefgh'), thing=object(), function=lambda: 0)))"
    )
    texts = {subprocess.check_output([sys.executable, "-c", script], env={"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(texts) == 1


def test_another_type_or_style_is_refused_by_name(job):
    with pytest.raises(TypeError, match="not dict"):
        to_string({})
    with pytest.raises(ValueError, match="not 'yaml'"):
        to_string(job, style="yaml")
