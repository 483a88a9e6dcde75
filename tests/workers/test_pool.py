import gc
import importlib.util
import logging
import os
import random
import sys
import threading
import time
import weakref
from itertools import count, islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_pipeplugin import get_worker_info
from airflow_pipeplugin.collector import collector_paused
from airflow_pipeplugin.workers.pool import Ask, Pool
from tests.workers.support import count_call, run, wait_until


def test_values_that_were_given_are_let_go_before_their_message_ends():
    with Pool(lambda: lambda _: ({number} for number in range(40)), workers=0, seed=0) as pool:
        given = weakref.WeakValueDictionary()
        for number, (_, value) in enumerate(pool.stream([0])):
            given[number] = value
            assert len(given) <= 2
    assert number == 39


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_values_come_in_item_order(workers):
    def work(item):
        time.sleep(0.002 * (item % 3 == 0))
        yield from ((item, number) for number in range(item % 4))

    assert run(work, range(40), workers=workers) == [(item, n) for item in range(40) for n in range(item % 4)]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_item_may_give_more_values_than_its_credit(workers):
    assert run(lambda item: (n for n in range(3000)), "ab", workers=workers) == 2 * list(range(3000))


@settings(max_examples=15)
@given(
    sizes=st.lists(st.integers(0, 5), max_size=20),
    workers=st.integers(0, 3),
    deaths=st.sets(st.integers(1, 30), max_size=2),
)
def test_each_step_is_decided_once_and_in_item_order_whichever_workers_die(tmp_path_factory, sizes, workers, deaths):
    calls, decided, totals = tmp_path_factory.mktemp("calls") / "calls", [], [0, 0]

    def work(item):
        for step in range(2):
            start = yield Ask(step, sizes[item])
            yield step, start
            if count_call(calls) in deaths and workers:
                os.kill(os.getpid(), 9)

    def decide(item, step, size):
        decided.append((step, item))
        totals[step] += size
        return totals[step] - size

    items = range(len(sizes))
    assert run(work, items, decide=decide, workers=workers) == [(s, sum(sizes[:i])) for i in items for s in range(2)]
    assert sorted(decided, key=lambda pair: pair[0]) == [(step, item) for step in range(2) for item in items]


@pytest.mark.parametrize("workers", [0, 1])
def test_an_item_keeps_its_generators_while_it_waits_for_an_answer(workers):
    def work(item):
        random.seed(item)
        yield Ask(0, None)
        yield random.random()

    random.seed("the caller's")
    before = random.getstate()
    assert run(work, range(6), decide=lambda *_: None, workers=workers) == [random.Random(n).random() for n in range(6)]
    assert random.getstate() == before


def test_work_is_read_ahead_only_as_far_as_the_prefetch():
    drawn = []
    items = (drawn.append(item) or item for item in count())
    with Pool(lambda: lambda item: (n for n in [item]), workers=2, seed=0, prefetch=3) as pool:
        assert len(list(islice(pool.stream(items), 10))) == 10
    assert len(drawn) <= 10 + 2 * 3


def test_a_value_is_not_held_back_behind_slow_work(tmp_path):
    def work(_):
        yield "early"
        wait_until((tmp_path / "seen").exists)
        yield "late"

    with Pool(lambda: work, workers=1, seed=0) as pool:
        values = pool.stream([0])
        assert next(values) == (0, "early")
        (tmp_path / "seen").touch()
        assert list(values) == [(0, "late")]


def test_worker_info_is_read_only_and_prints_its_fields():
    def work(_):
        info = get_worker_info()
        for name in ("id", "num_workers", "seed", "shared_seed", "dataset", "other"):
            with pytest.raises(AttributeError):
                setattr(info, name, 0)
        yield repr(info)

    assert get_worker_info() is None
    assert run(work, range(2), seed=10, dataset="data") == [
        f"WorkerInfo(id={n}, num_workers=2, seed={10 + n}, shared_seed=10, dataset='data')" for n in range(2)
    ]


def test_persistent_workers_start_the_next_epoch_with_its_seeds():
    def work(_):
        yield os.getpid(), random.random()

    with Pool(lambda: work, workers=1, seed=1) as pool:
        unfinished = pool.stream(count())
        _, (pid, first) = next(unfinished)
        unfinished.close()
        pool.start_epoch(2)
        assert first == random.Random(1).random()
        assert list(pool.stream([0])) == [(0, (pid, random.Random(2).random()))]


def test_workers_outlive_the_thread_that_started_them(caplog):
    pool = Pool(lambda: lambda item: (n for n in [item]), workers=2, seed=0)
    thread = threading.Thread(target=lambda: list(pool.stream(range(4))))
    thread.start()
    thread.join()
    with pool:
        assert len(list(pool.stream(range(50)))) == 50
    assert not caplog.records


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_lambdas_and_classes_of_a_dag_file_reach_workers(tmp_path, monkeypatch, start_method):
    (tmp_path / "dag.py").write_text(
        "from typing import NamedTuple\nclass Pair(NamedTuple):\n    n: int\n    square: int\n"
        "type Count = int\ndef times(n: Count, m: Count):\n    return n * m\n"
        "square = lambda n: times(n, n)\ndef work(n: OnlyForTypeCheckers):\n    yield Pair(n, square(n))\n"
    )
    spec = importlib.util.spec_from_file_location(f"unusual_prefix_{start_method}_dag", tmp_path / "dag.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    pairs = run(module.work, range(3), start_method=start_method)
    assert pairs == [(0, 0), (1, 1), (2, 4)]
    assert {type(pair) for pair in pairs} == {module.Pair}


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_log_lines_reach_the_parents_handlers_once_at_their_own_level(caplog, start_method):
    def work(item):
        log = logging.getLogger("user.code")
        log.debug("unwanted")
        log.info("100%% of item %d", item)
        log.error("failed", exc_info=ValueError("why"))
        yield item

    with caplog.at_level(logging.INFO, "user"):
        run(work, [7], workers=1, start_method=start_method)
    assert caplog.record_tuples == [
        ("user.code", logging.INFO, "100% of item 7"),
        ("user.code", logging.ERROR, "failed\nValueError: why"),
    ]


def test_a_worker_that_starts_while_the_collector_is_paused_has_it_running():
    with collector_paused():
        assert run(lambda _: (running for running in [gc.isenabled()]), [0], workers=1) == [True]
        assert not gc.isenabled()
