"""What counts as a change of a task, and what does not."""

import os
import subprocess
import sys
from types import ModuleType

import pytest

from airflow_pipeplugin.runtime.fingerprint.task import code_of, differences
from tests.support.jobs import Boom, numbers, one_task

HELPERS = """
LIMIT = 10
UNUSED = 1

def clip(value):
    return min(value, LIMIT)
"""

SOURCE = '''
import dataclasses, enum, functools, logging, re, threading
from pathlib import Path
import numpy as np
import fingerprinted_helpers as helpers
from airflow_pipeplugin import Job, Loader, from_items
from airflow_pipeplugin.steps import Loop, Op

RATE = 0.1
TOKEN = "first-secret"
WORDS = {"a", "the", "of", frozenset({"x", "y"})}
TABLE = {"scale": np.arange(3), "where": Path("one"), "names": {"b", "c", "d"}, "kinds": int | bytes}
type Tree[T] = T | tuple[Tree[T], ...] | OnlyForCheckers
SPACES = re.compile(" +").sub
LOCK, LOG, GENERATOR = threading.Lock(), logging.getLogger("x"), np.random.default_rng()
UNREACHED = 1

class Mode(enum.Enum):
    FAST = "fast"

class Base:
    def scale(self):
        return 2

@dataclasses.dataclass
class Config(Base):
    depth: int = 3

    @property
    def twice(self):
        return self.depth + self.depth

CONFIG = Config(depth=4)
LOADER = Loader([11, 12], batch_size=2, num_workers=3)

@functools.lru_cache
def cached(value):
    return value - 5

def ping(n, offset=6):
    """Calls pong."""
    return pong(n - 1) if n else offset

def pong(n):
    return ping(n)

def make(factor):
    return lambda record: {"n": record["n"] * factor in {"p", "q", "r"}}

job = Job("changes", seed=1)
job.init.add("rows", from_items([{"n": 21}]).map(make(7)).filter(functools.partial(max, 22)).write_jsonl(), workers=1)
job.init.add("steps", Loop(Op(ping, n=23), times=24), outputs=[])

@job.epoch.task(retries=1)
def train(ctx):
    from fingerprinted_lazy import SIZE
    # a comment
    with LOCK:
        LOG.info(SPACES(TOKEN, ""), WORDS, TABLE, GENERATOR, Mode.FAST, CONFIG.twice, LOADER, job.name, SIZE, Tree[int])
    return [helpers.clip(cached(ping(RATE))) for _ in range(8)]
'''


@pytest.fixture
def fingerprint(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def after(old="", new=""):
        files = {"fingerprinted_helpers": HELPERS, "fingerprinted_lazy": "SIZE = 9", "fingerprinted": SOURCE}
        assert any(old in text for text in files.values())
        for name, text in files.items():
            module = ModuleType(name)
            module.__file__ = str(tmp_path / f"{name}.py")
            monkeypatch.setitem(sys.modules, name, module)
            (tmp_path / f"{name}.py").write_text(text := text.replace(old, new))
            exec(compile(text, module.__file__, "exec"), vars(module))
        compiled = module.job.compile()
        return {
            f"{task.id}: {label}": text
            for task in compiled.plan.tasks
            for label, text in code_of(compiled, task).items()
        }

    return after


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("RATE = 0.1", "RATE = 0.2"),
        ("first-secret", "other-secret"),
        ('"the"', '"an"'),
        ("np.arange(3)", "np.arange(4)"),
        ('Path("one")', 'Path("two")'),
        ("int | bytes", "int | float"),
        ("T | tuple[", "T | list["),
        ('" +"', '" *"'),
        ('"fast"', '"quick"'),
        ("return 2", "return 3"),
        ("depth=4", "depth=5"),
        ("self.depth + self.depth", "self.depth * self.depth"),
        ("[11, 12]", "[11, 13]"),
        ("batch_size=2", "batch_size=1"),
        ("value - 5", "value + 5"),
        ("offset=6", "offset=7"),
        ("return ping(n)", "return ping(n + 0)"),
        ("make(7)", "make(8)"),
        ('"n": 21', '"n": 21.0'),
        ("max, 22", "min, 22"),
        ("n=23", "n=25"),
        ("times=24", "times=25"),
        ("range(8)", "range(9)"),
        ("seed=1", "seed=2"),
        ("LIMIT = 10", "LIMIT = 11"),
        ("min(value, LIMIT)", "max(value, LIMIT)"),
        ("SIZE = 9", "SIZE = 8"),
    ],
)
def test_all_that_a_task_reaches_by_name_counts(fingerprint, old, new):
    assert differences(fingerprint(), fingerprint(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# another\n\n    # and more"),
        ("import numpy as np", "import numpy as np\n\n\n"),
        ('"""Calls pong."""', ""),
        ("UNREACHED = 1", "UNREACHED = 2"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("workers=1", "workers=4"),
        ("num_workers=3", "num_workers=2"),
        ("retries=1", "retries=2"),
        ("class Mode", "def unrelated():\n    pass\n\nclass Mode"),
    ],
)
def test_comments_moves_and_what_it_does_not_reach_are_no_change(fingerprint, old, new):
    assert not differences(fingerprint(), fingerprint(old, new))


def test_numbers_are_shown_and_text_is_not(fingerprint):
    assert "the value of RATE changed (saved: 0.1; current: 0.2)" in differences(
        fingerprint(), fingerprint("0.1", "0.2")
    )
    assert "secret" not in str(fingerprint())


def test_it_is_the_same_in_every_process_and_under_any_module_name(fingerprint, tmp_path):
    fingerprint()
    script = """
import json
from airflow_pipeplugin.cli.loading import load_jobs
from airflow_pipeplugin.runtime.fingerprint.task import code_of
compiled = load_jobs(%r)[0].compile()
print(json.dumps([code_of(compiled, task) for task in compiled.plan.tasks]))
"""
    (tmp_path / "renamed.py").write_text(SOURCE)
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script % name], cwd=tmp_path, env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for name, seed in (("fingerprinted.py", "1"), ("renamed.py", "2"))
    )
    assert first == second
    assert b'"the value of SIZE": "9"' in first


def scaled(fuse, factor, **options):
    def task(ctx, rate):
        state = ctx.resume(total=0)
        for record in ctx.feed(numbers(4), workers=0):
            fuse(record["n"])
            state.total += record["n"] * factor * rate
        return state.total

    job = one_task(lambda: None, group="exit", params={"rate": 1, "other": 1})
    job.download.task(task, **options)
    return job


@pytest.mark.parametrize(
    ("options", "factor", "params", "total", "said"),
    [
        ({}, 2, {}, 12, "the value of factor changed (saved: 1; current: 2)"),
        ({}, 1, {"rate": 3}, 18, "the param rate changed (saved: 1; current: 3)"),
        ({}, 1, {"other": 3}, 6, "resuming"),
        ({"version": "1"}, 2, {}, 11, "resuming"),
    ],
)
def test_a_task_that_changed_starts_over_and_says_why(tmp_path, fuse, log, options, factor, params, total, said):
    fuse.arm(2)
    with pytest.raises(Boom):
        scaled(fuse, 1, **options).run(tmp_path, "run")
    assert scaled(fuse, factor, **options).run(tmp_path, "run", params)["task"] == total
    assert said in log.text


WORKERS = """
import os
from airflow_pipeplugin import Job, Loader, from_items

COUNT = COUNT_OF_THIS_ATTEMPT
CONFIG = {"workers": COUNT}
rows = from_items([{"n": n} for n in range(4)])
job = Job("workers", commit_every=0, params={"param": 0})

def schedule(workers):
    return 1

def build(closed):
    @job.epoch.task
    def total(ctx, %s):
        state = ctx.resume(total=0)
        for record in ctx.feed(%s):
            fuse(state.total)
            state.total += 1
        return state.total

build(COUNT)
"""


@pytest.mark.parametrize(
    ("parameters", "arguments", "resumes"),
    [
        ("", "rows, workers=COUNT_OF_THIS_ATTEMPT", True),
        ("", "rows.shuffle().batch(1), workers=COUNT, batches=4", True),
        ("", "rows, workers=min(CONFIG['workers'], 2)", True),
        ("", "rows, workers=closed", True),
        ("", "rows, workers=int(os.environ['WORKERS'])", True),
        ("param", "rows, workers=param", True),
        ("count=COUNT", "rows, workers=count", True),
        ("count=COUNT, most=4", "rows, batches=most, workers=count", True),
        ("size=1, data=(1, 2, 3, 4)", "Loader(data, size, num_workers=COUNT_OF_THIS_ATTEMPT)", True),
        ("", "Loader([1, 2, 3, 4], num_workers=COUNT, shuffle=True)", True),
        ("", "rows, workers=COUNT, batches=4 + COUNT", False),
        ("param", "rows.take(4 + param), workers=param", False),
        ("", "rows.map(lambda row: {'n': closed}), workers=closed", False),
        ("", "rows, batches=4 + COUNT, workers=os.environ.get('UNSET') or 0", False),
        ("", "rows.batch(schedule(workers=COUNT)), workers=0", False),
    ],
)
def test_a_value_that_only_gives_the_number_of_workers_is_no_change(
    tmp_path, monkeypatch, fuse, parameters, arguments, resumes
):
    def run(count):
        monkeypatch.setenv("WORKERS", str(count))
        scope = {"fuse": fuse, "__file__": "job.py"}
        exec((WORKERS % (parameters, arguments)).replace("COUNT_OF_THIS_ATTEMPT", str(count)), scope)
        return scope["job"].run(tmp_path, "run", {"param": count})

    fuse.arm(2)
    with pytest.raises(Boom):
        run(0)
    fuse.arm()
    assert run(1)["total"] == 4
    assert fuse.seen == ([2, 3] if resumes else [0, 1, 2, 3])


def test_a_finished_task_runs_again_under_a_new_version(tmp_path, fuse, log):
    assert scaled(fuse, 1, version="a").run(tmp_path, "run")["task"] == 6
    assert scaled(fuse, 2, version="b").run(tmp_path, "run")["task"] == 12
    assert "the version changed (saved: a; current: b)" in log.text


def test_what_a_task_does_to_its_own_cache_is_no_change_but_what_the_user_does_is(tmp_path):
    calls, settings = [], {"scale": 1}

    def task():
        calls.append("call")
        return settings["scale"]

    assert [one_task(task).run(tmp_path, "run")["result"] for _ in range(3)] == [1, 1, 1]
    assert calls == ["call"]
    settings["scale"] = 2
    assert one_task(task).run(tmp_path, "run")["result"] == 2
