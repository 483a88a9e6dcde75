"""Kills, timeouts and clears under the real scheduler."""

import signal
import time
from contextlib import suppress

import psutil

from tests.airflow.scenario import gone, scenario
from tests.support.airflow import blobs, succeeded

TOTALS = [103, 115, 136, 145]
SQUARES = [{"n": n, "square": n * n} for n in range(200)]


def held_after_a_commit(scene, dag_id):
    """Start a job that squares numbers, and wait until it is stuck part-way with some of its work committed."""
    run = scene.start(dag_id, "hold")
    task = scene.held("hold")
    scene.wait_for(lambda: scene.committed("init.squares"), "a commit")
    return run, task


def assert_resumed(scene, run):
    assert list(blobs(succeeded(run))["squares"]) == SQUARES
    assert scene.control.notes("squared").count(0) == 1
    scene.wait_for_log("resuming", "init.squares")


@scenario
def test_the_reference_job_gives_its_totals(scene):
    run = succeeded(scene.start("reference"))
    assert blobs(run)["totals"] == TOTALS
    assert blobs(run).epochs == 4
    assert scene.control.notes("added") == list(range(10))


@scenario
def test_the_reference_job_gives_its_totals_after_a_kill_in_each_epoch(scene):
    flags = [f"attempt_1_at_{n}" for n in (1, 3, 8, 9)]
    run = scene.start("reference", *flags)
    for flag in flags:
        scene.held(flag).kill()
    assert blobs(succeeded(run))["totals"] == TOTALS
    assert scene.control.notes("added") == [0, 1, 1, 2, 3, 3, 4, 5, 6, 7, 8, 8, 9, 9]


@scenario
def test_a_killed_data_worker_task_is_retried_promptly_and_resumes(scene):
    run, task = held_after_a_commit(scene, "squares")
    workers = task.children(recursive=True)
    task.kill()
    killed = time.monotonic()
    scene.wait_for(lambda: gone(workers), "the end of the workers")
    scene.wait_for(lambda: run.task("init.squares")["try_number"] == 2, "the retry")
    assert len(workers) >= 2
    assert time.monotonic() - killed < 55  # Airflow would wait a minute for a worker that stayed
    scene.control.unset("hold")
    assert_resumed(scene, run)


@scenario
def test_sigterm_stops_the_workers_and_is_no_success(scene):
    run, task = held_after_a_commit(scene, "squares")
    family = [task, *task.children(recursive=True)]
    task.terminate()
    scene.wait_for(lambda: gone(family), "the end of the task")
    scene.control.unset("hold")
    assert_resumed(scene, run)
    assert run.task("init.squares")["try_number"] == 2


@scenario
def test_a_task_that_times_out_stops_its_workers_and_resumes(scene):
    run, task = held_after_a_commit(scene, "impatient")
    family = [task, *task.children(recursive=True)]
    task.send_signal(signal.SIGALRM)  # how Airflow's timer goes off; a short timeout would race with a slow machine
    scene.wait_for(lambda: gone(family), "the timeout")
    scene.control.unset("hold")
    assert_resumed(scene, run)
    scene.wait_for_log("AirflowTaskTimeout", "init.squares")


@scenario
def test_a_task_marked_failed_stops_and_resumes_when_it_is_cleared(scene):
    run, task = held_after_a_commit(scene, "squares")
    family = [task, *task.children(recursive=True)]
    scene.mark_failed("init.squares")
    scene.wait_for(lambda: gone(family), "the end of the task")
    assert run.wait() == "failed"
    scene.control.unset("hold")
    scene.clear("init.squares")
    assert_resumed(scene, run)


@scenario
def test_a_running_task_that_is_cleared_in_the_loop_resumes(scene):
    run = scene.start("reference", "attempt_1_at_4")
    scene.held("attempt_1_at_4")
    scene.clear("epoch.add", epoch=2)
    assert blobs(succeeded(run))["totals"] == TOTALS
    assert scene.control.notes("added") == [0, 1, 2, 3, 4, 4, 5, 6, 7, 8, 9]


@scenario
def test_a_finished_task_that_is_cleared_in_the_loop_runs_afresh_with_the_later_epochs(scene):
    run = succeeded(scene.start("reference"))
    scene.clear("epoch.add", epoch=2)
    assert blobs(succeeded(run))["totals"] == TOTALS
    assert scene.control.notes("added") == [*range(10), *range(3, 10)]
    assert scene.control.notes("init") == ["ran"]


@scenario
def test_a_cleared_loop_that_stops_sooner_forgets_the_later_epochs(scene):
    run = succeeded(scene.start("reference"))
    scene.control.set("stop_early")
    scene.clear("epoch.add", epoch=2)
    stored = blobs(succeeded(run))
    assert (stored.epochs, stored["totals"], stored["total"]) == (2, TOTALS[:2], TOTALS[1])


def assert_ran_twice(scene, run):
    assert blobs(succeeded(run))["totals"] == TOTALS
    assert scene.control.notes("init") == ["ran", "ran"]
    assert scene.control.notes("added") == 2 * list(range(10))


@scenario
def test_a_run_cleared_by_the_api_runs_afresh(scene):
    run = succeeded(scene.start("reference"))
    scene.airflow.api("POST", f"{run.path}/clear", {"dry_run": False})
    assert_ran_twice(scene, run)


@scenario
def test_a_run_cleared_by_the_cli_runs_afresh(scene):
    run = succeeded(scene.start("reference"))
    scene.airflow.cli("dags", "clear", "reference", "--run-id", run.run_id, "--yes")
    assert_ran_twice(scene, run)


@scenario
def test_a_task_cleared_by_the_cli_runs_afresh_in_every_epoch(scene):
    day = "2020-02-02T00:00:00Z"
    run = succeeded(scene.start("reference", logical_date=day))
    scene.airflow.cli("tasks", "clear", "reference", "-t", "epoch.add", "-s", day, "-e", day, "--downstream", "--yes")
    assert blobs(succeeded(run))["totals"] == TOTALS
    assert scene.control.notes("added") == 2 * list(range(10))
    assert scene.control.notes("init") == ["ran"]


@scenario
def test_a_paused_older_attempt_that_wakes_commits_nothing(scene):
    run = scene.start("reference", "attempt_1_at_1", "attempt_2_at_2")
    older = scene.held("attempt_1_at_1")
    supervisor = older.parent()
    try:
        supervisor.suspend()  # as if their machine had frozen: nobody is left to stop the task
        older.suspend()
        scene.mark_failed("epoch.add", epoch=1)
        assert run.wait() == "failed"
        scene.clear("epoch.add", epoch=1)
        scene.held("attempt_2_at_2")
        scene.control.unset("attempt_1_at_1")
        older.resume()
        assert scene.wait_for(lambda: scene.control.notes("errors"), "the fence") == ["FencedError"]
    finally:
        for process in (older, supervisor):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGCONT)
    scene.control.unset("attempt_2_at_2")
    assert blobs(succeeded(run))["totals"] == TOTALS
    assert scene.control.notes("added") == [0, 1, 1, *range(2, 10)]


@scenario
def test_a_retry_that_cannot_see_the_workspace_says_that_it_is_not_shared(scene):
    run, task = held_after_a_commit(scene, "unshared")
    task.kill()
    assert run.wait() == "failed"
    scene.wait_for_log("not shared", "init.squares")
    assert scene.control.notes("squared").count(0) == 1
