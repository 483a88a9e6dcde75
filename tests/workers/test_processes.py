"""What only a separate parent process can show."""

import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest

from tests.workers.support import is_gone, wait_until

PRELUDE = """
import ctypes, os, signal, sys, time
from airflow_pipeplugin.workers.pool import Pool

def say(text):
    os.write(1, f"{text}\\n".encode())
"""


@contextmanager
def parent(script):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(script):
    with parent(script) as process:
        out, errors = process.communicate(timeout=100)
        assert (process.returncode, errors) == (0, "")
        return out.split()


@pytest.mark.skipif(sys.platform != "linux", reason="needs the kernel's help")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_die_with_their_parent_even_inside_a_call_that_holds_the_gil(start_method):
    script = f"""
        def work(_):
            say(os.getpid())
            yield ctypes.PyDLL(None).sleep(600)
        list(Pool(lambda: work, workers=2, seed=0, start_method="{start_method}").stream(range(2)))
    """
    with parent(script) as process:
        workers = [int(process.stdout.readline()) for _ in range(2)]
        process.kill()
        wait_until(lambda: all(map(is_gone, workers)), seconds=2)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_group_is_the_parents_to_handle(number):
    script = f"""
        signal.signal({int(number)}, lambda *_: say("handled"))
        def work(_):
            yield os.getpid()
        with Pool(lambda: work, workers=2, seed=0) as pool:
            before = set(pool.stream(range(2)))
            say("ready")
            input()
            say(before == set(pool.stream(range(2))))
    """
    with parent(script) as process:
        assert process.stdout.readline() == "ready\n"
        os.killpg(process.pid, number)
        assert process.communicate("\n") == ("handled\nTrue\n", "")


def test_ctrl_c_stops_busy_workers_and_only_the_parent_reports_it():
    script = """
        def work(_):
            say(os.getpid())
            yield time.sleep(600)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with Pool(lambda: work, workers=2, seed=0) as pool:
            list(pool.stream(range(2)))
    """
    with parent(script) as process:
        workers = [int(process.stdout.readline()) for _ in range(2)]
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=30)[1].count("KeyboardInterrupt") == 1
        assert all(map(is_gone, workers))


def test_a_pool_that_was_never_closed_does_not_hold_up_the_exit():
    script = """
        values = Pool(lambda: lambda n: (time.sleep(600 * n) for _ in "x"), workers=2, seed=0).stream(range(3))
        say(next(values)[0])
    """
    assert output_of(script) == ["0"]


def test_forking_is_safe_after_the_parent_has_used_torch_and_arrow_threads():
    script = """
        import numpy as np, pyarrow as pa, torch
        def work(_):
            torch.set_num_threads(2)
            table = pa.table({"key": np.arange(200_000) % 7})
            yield int(torch.ones(2**22).mul(2).sum()), len(table.group_by("key").aggregate([]))
        expected = next(work(0))
        with Pool(lambda: work, workers=1, seed=0) as pool:
            say([value for _, value in pool.stream(range(2))] == [expected, next(work(0))])
    """
    assert output_of(script) == ["True"]


def test_thread_pools_are_limited_and_generators_seeded_also_in_libraries_that_a_worker_imports():
    script = """
        def work(_):
            import numpy as np, pyarrow, threadpoolctl, torch
            pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
            say(max(torch.get_num_threads(), pyarrow.cpu_count(), *pools))
            expected = np.random.RandomState(np.random.SeedSequence([0, 5, 0, 0]).generate_state(4)).random()
            say(f"{torch.initial_seed()} {np.random.random() == expected} {torch.utils.data.get_worker_info().seed}")
            yield
        os.process_cpu_count = lambda: 2
        with Pool(lambda: work, workers=2, seed=5) as pool:
            list(pool.stream([0]))
        say("torch" in sys.modules or "numpy" in sys.modules)
    """
    assert output_of(script) == ["1", "5", "True", "5", "False"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("threads", [1, 2])
def test_a_worker_has_no_blas_threads_until_it_needs_them(threads):
    script = f"""
        import numpy as np, threading, threadpoolctl
        def work(_):
            say(len(os.listdir("/proc/self/task")) - threading.active_count())
            say(threadpoolctl.threadpool_info()[0]["num_threads"])
            say((np.ones((500, 500)) @ np.ones((500, 500))).min())
            yield
        threadpoolctl.threadpool_limits(4)
        os.environ.pop("OMP_NUM_THREADS", None)
        os.process_cpu_count = lambda: {threads}
        with Pool(lambda: work, workers=1, seed=0) as pool:
            list(pool.stream([0]))
    """
    assert output_of(script) == ["0", str(threads), "500.0"]
