"""Under the CeleryExecutor, a task is a fork of one of billiard's daemonic processes."""

import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing, sys, billiard
from tests.workers.support import run

def double(number):
    yield 2 * number

def task():
    print(run(double, range(3), start_method=sys.argv[1]), multiprocessing.current_process().daemon, flush=True)

process = billiard.get_context("fork").Process(target=task, daemon=True)
process.start()
process.join()
"""


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_task_under_celery_starts_workers(start_method, pytestconfig):
    command = [sys.executable, "-c", SCRIPT, start_method]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.stdout == "[0, 2, 4] True\n", done.stderr
