import itertools
import logging
import threading
from functools import partial

import pytest

from airflow_pipeplugin import Blob, Job
from airflow_pipeplugin.steps import Every, Instances, Loop, Op, Parallel, Serial, StopIf, debug
from tests.support.steps import bump, note, run, write


def reached(limit):
    return Op(lambda count: count >= limit, outputs=["done"])


def test_an_op_reads_its_parameters_and_writes_its_name():
    def total(a, b, scale, offset=100):
        return (a + b) * scale + offset

    assert run(Op(total, scale=2), ["total"], a=1, b=2) == {"total": 106}


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (Op(lambda x, y: x - y, inputs=["b", "a"], outputs="out"), 4),
        (Op(lambda x, a: x - a, inputs={"x": "b"}, outputs="out"), 4),
        (Op(lambda x, a: x - a, outputs="out", x=Blob("b")), 4),
        (Op(lambda a, /, *, b: b - a, outputs="out"), 4),
        (Op(lambda ctx, first, *rest: [first, *rest], inputs=["a", "b", "a"], outputs="out"), [1, 5, 1]),
        (Op(lambda **blobs: blobs, inputs=["a"], outputs="out", extra=2), {"a": 1, "extra": 2}),
        (Op(lambda fn: fn, outputs="out", fn=3), 3),
        (Op(max, inputs=["a", "b"], outputs="out"), 5),
        (Op(partial(lambda scale, a, b: scale * a + b, 10, b=7), outputs="out"), 17),
        (Op(partial(lambda x, a: x - a, x=Blob("b")), outputs="out"), 4),
        (Op(lambda: (1, 2), outputs="out"), (1, 2)),
    ],
)
def test_inputs_and_constants_reach_any_kind_of_parameter(op, expected):
    assert run(op, ["out"], a=1, b=5) == {"out": expected}


@pytest.mark.parametrize("result", [(1, 2, 3), "ab", None])
def test_a_result_that_does_not_fit_the_outputs_names_them(result):
    with pytest.raises(ValueError, match=r"its outputs are \['a', 'b'\]"):
        run(Op(lambda: result, outputs=["a", "b"]))


def test_blobs_outside_the_outputs_are_private():
    assert run(Serial(write("scratch"), write("kept", 2)), ["kept"]) == {"kept": 2}


def test_parallel_branches_run_at_once():
    meeting = threading.Barrier(3, timeout=30)
    branches = [Op(lambda: meeting.wait(), outputs=name) for name in "abc"]
    assert sorted(run(Parallel(*branches), list("abc")).values()) == [0, 1, 2]


@pytest.mark.parametrize("times", [0, 1, 7])
def test_a_loop_runs_its_count(times):
    assert run(Loop(bump("count"), times=times), ["count"], count=0) == {"count": times}


def test_stop_if_leaves_the_innermost_loop_at_once():
    seen = []
    inner = Loop(bump("count"), reached(3), StopIf("done"), note(seen, "count"))
    assert run(Loop(write("count", 0), inner, bump("rounds"), times=2), ["rounds"], rounds=0) == {"rounds": 2}
    assert seen == [1, 2, 1, 2]


def test_stop_if_outside_a_loop_ends_the_task_and_hands_on_the_older_value():
    assert run(Serial(StopIf("done"), write("value", 2)), ["value"], done=True, value=1) == {"value": 1}


def test_stop_if_in_one_branch_ends_its_siblings_and_their_loops():
    stopper = Serial(write("done", True), StopIf("done"))
    assert run(
        Serial(Parallel(Loop(bump("count"), times=10**12), stopper), bump("after")), ["after"], count=0, after=0
    ) == {"after": 0}


def test_each_instance_has_its_own_scratch_blobs_and_one_setup_and_finish():
    numbers, finished, meeting = itertools.count(), [], threading.Barrier(3, timeout=30)
    setup = Op(lambda: (next(numbers), 0), outputs=["id", "count"])
    body = Loop(bump("count"), Op(lambda: meeting.wait()), times=4)
    run(Instances(3, body, setup=setup, finish=note(finished, "id", "count")))
    assert sorted(finished) == [(0, 4), (1, 4), (2, 4)]


def test_an_instance_that_stops_still_finishes_and_then_the_loop_is_left():
    finished, skipped = [], []
    run(Loop(Instances(3, write("done"), StopIf("done"), note(skipped), finish=note(finished, "done"))))
    assert (finished, skipped) == ([1, 1, 1], [])


@pytest.mark.parametrize("block", [Serial, Parallel, partial(Loop, times=1), partial(Instances, 1)])
def test_a_reporter_runs_beside_its_siblings_and_once_more_at_their_end(block):
    seen, reported = [], threading.Semaphore(0)
    work = Serial(Op(lambda: [reported.acquire(timeout=30) for _ in range(2)]), bump("count"))
    run(block(work, Every(0.001, note(seen, "count"), Op(lambda: reported.release()))), count=0)
    assert seen[:2] == [0, 0]
    assert seen[-1] == 1


def test_a_reporter_in_a_loop_reports_on_the_whole_loop():
    seen = []
    run(Loop(bump("count"), Every(3600, note(seen, "count")), times=5), count=0)
    assert seen == [5]


def test_a_reporter_waits_for_a_blob_that_its_sibling_has_yet_to_write():
    seen, ticked = [], threading.Event()
    work = Op(lambda: ticked.wait(30), outputs="loss")
    run(Parallel(work, Every(0.001, note(seen, "loss"), Op(lambda: ticked.set()))))
    assert set(seen) == {True}


def test_a_reporter_can_end_a_loop():
    assert run(Loop(bump("count"), Every(0.001, reached(3), StopIf("done"))), ["count"], count=0)["count"] >= 3


@pytest.mark.parametrize("place", [lambda op: op, lambda op: Every(0.001, op), lambda op: Instances(2, op)])
def test_a_failure_ends_the_task_while_a_sibling_is_stuck_in_its_op(place):
    started, released, ended = threading.Event(), threading.Event(), []

    def fail():
        started.wait(30)
        raise KeyError("the cause")

    with pytest.raises(KeyError, match="the cause"):
        run(Parallel(Op(lambda: started.set() or ended.append(released.wait(60))), place(Op(fail))))
    assert ended == []
    released.set()


def test_no_thread_outlives_a_failure():
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        run(Parallel(Instances(3, Loop(write("x"), times=10**12)), Every(3600, note([])), Op(lambda: 1 / 0)))
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


def test_debug_logs_each_op_before_it_runs(caplog):
    def double(x):
        logging.getLogger("task").info("inside")
        return 2 * x

    step = Loop(Op(double, outputs="x"), times=2)
    with caplog.at_level(logging.INFO):
        assert run(debug(step), ["x"], x=1) == run(step, ["x"], x=1) == {"x": 4}
    assert caplog.messages == ["running x = double(x)", "inside"] * 2 + ["inside"] * 2


def test_a_steps_task_is_one_unit_of_retry(tmp_path):
    calls = []

    def flaky(count):
        calls.append(count)
        if len(calls) == 2:
            raise OSError("once")

    job = Job("unit", params={"count": 0})
    job.download.add("count", Loop(bump("count"), Op(flaky), times=3))
    with pytest.raises(OSError, match="once"):
        job.run(workspace=tmp_path, run_id="r")
    assert job.run(workspace=tmp_path, run_id="r")["count"] == 3
    assert calls == [1, 2, 1, 2, 3]


def test_ops_that_use_the_context_resume(tmp_path):
    done, failures = [], [OSError("once")]

    def total(ctx, start):
        state = ctx.resume(total=start, next=0)
        while state.next < 4:
            if state.next == 2 and failures:
                raise failures.pop()
            done.append(state.next)
            state.total, state.next = state.total + state.next, state.next + 1
            ctx.checkpoint()
        return state.total

    job = Job("resumed")
    job.download.add("total", Serial(write("start", 100), Op(total), Every(3600, note([]))))
    with pytest.raises(OSError, match="once"):
        job.run(workspace=tmp_path, run_id="r")
    assert job.run(workspace=tmp_path, run_id="r")["total"] == 106
    assert done == [0, 1, 2, 3]
