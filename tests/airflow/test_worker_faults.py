"""Workers that fail inside a real task neither hang it nor outlive it."""

import psutil

from tests.airflow.scenario import scenario
from tests.support.airflow import blobs, log_text, succeeded

NUMBERS = list(range(20))


def start(scene, dag_id, fault, **params):
    scene.control.note("fault", fault)
    return scene.start(dag_id, conf=params)


def failure(scene, fault, dag_id="fed", **params):
    run = start(scene, dag_id, fault, **params)
    assert run.wait() == "failed"
    scene.wait_for_log("Task failed with exception", "init.numbers")
    return log_text(run, "init.numbers")


@scenario
def test_an_exception_arrives_with_its_type_and_the_workers_traceback(scene):
    log = failure(scene, "raises")
    assert "ZeroDivisionError: no such thing" in log
    assert "in misbehave" in log


@scenario
def test_an_exception_that_cannot_be_pickled_arrives(scene):
    log = failure(scene, "raises_what_cannot_be_pickled")
    assert "StubbornError" in log
    assert "this and that" in log


@scenario
def test_stop_iteration_is_an_error_and_not_the_end_of_the_data(scene):
    assert "StopIteration" in failure(scene, "raises_stop_iteration")


@scenario
def test_a_record_that_cannot_be_sent_is_an_error(scene):
    assert "_thread.lock" in failure(scene, "returns_what_cannot_be_sent")


@scenario
def test_a_worker_that_dies_is_replaced_within_the_attempt(scene):
    run = succeeded(start(scene, "fed", "dies_once"))
    assert blobs(run)["numbers"] == NUMBERS
    assert len(set(scene.control.notes("deaths"))) == 2


@scenario
def test_work_that_kills_three_workers_fails_with_the_signal(scene):
    assert "SIGKILL" in failure(scene, "always_dies")


@scenario
def test_a_hung_worker_is_ended_after_the_timeout(scene):
    assert "TimeoutError" in failure(scene, "hangs", "loaded", timeout=3)
    assert not any(map(psutil.pid_exists, scene.control.notes("hung")))


@scenario
def test_a_worker_that_asks_airflow_is_told_to_use_the_parent(scene):
    assert "Conn(" in failure(scene, "asks_airflow")


def assert_levels(scene, run):
    scene.wait_for_log("finished in", "init.numbers")
    assert blobs(run)["numbers"] == NUMBERS
    lines = [(line["level"], line["event"]) for line in run.log("init.numbers") if "a worker's" in line["event"]]
    assert lines == [("info", "a worker's news"), ("warning", "a worker's warning"), ("error", "a worker's error")]


@scenario
def test_log_lines_of_forked_workers_keep_their_level(scene):
    assert_levels(scene, succeeded(start(scene, "fed", "logs")))


@scenario
def test_spawned_workers_run_the_code_of_the_dag_file_and_log_at_their_own_level(scene):
    assert_levels(scene, succeeded(start(scene, "loaded", "logs", start_method="spawn")))
