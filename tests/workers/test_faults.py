import os
import random
import signal
import sys
import threading
import time
import traceback

import pytest

from airflow_pipeplugin.workers.errors import WorkerDiedError
from airflow_pipeplugin.workers.pool import Ask, Pool
from tests.workers.support import count_call, run


class NeedsTwo(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


class HoldsLock(Exception):
    def __init__(self):
        self.lock = threading.Lock()

    def __str__(self):
        return f"locked: {self.lock.locked()}"


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


def raising(error):
    def work(item):
        if item == 3:
            raise error
        yield item

    return work


def report(error):
    return "".join(traceback.format_exception(error))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_exception_comes_in_order_with_its_type_traceback_and_place(workers):
    seen = []
    with Pool(lambda: raising(KeyError("label")), workers=workers, seed=0) as pool, pytest.raises(KeyError) as caught:
        seen.extend(value for _, value in pool.stream(range(9), describe="row {}".format))
    assert seen == [0, 1, 2]
    assert caught.value.args == ("label",)
    assert "in work\n    raise error" in report(caught.value)
    assert "row 3" in report(caught.value)


def local_error():
    class Local(ValueError):
        pass

    return Local("only here")


@pytest.mark.parametrize(
    "error",
    [NeedsTwo(404, "gone"), HoldsLock(), local_error(), ValueError(threading.Lock()), FileNotFoundError(2, "no", "a")],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_that_cannot_be_pickled_or_rebuilt_keeps_its_type_and_message(error):
    with pytest.raises(type(error)) as caught:
        run(raising(error), range(5))
    assert str(caught.value).replace(" (while working on 3)", "") == str(error)
    assert getattr(caught.value, "code", None) == getattr(error, "code", None)


class WordsItself(Exception):
    def __init__(self, message):
        self.message = message

    def __str__(self):
        return f"[{self.message}]"


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "make",
    [
        ValueError,
        lambda: KeyError("label"),
        lambda: KeyError(7),
        lambda: ImportError("no such module"),
        lambda: ValueError("two", "arguments"),
        lambda: NeedsTwo(404, "gone"),
        lambda: WordsItself("odd"),
        lambda: FileNotFoundError(2, "no", "a"),
        lambda: UnicodeDecodeError("utf-8", b"x", 0, 1, "bad"),
    ],
)
def test_the_message_itself_names_the_place(make, workers):
    with pytest.raises(type(make())) as caught:
        run(raising(make()), range(5), workers=workers, describe="row {}".format)
    assert caught.type is type(make())
    assert "row 3" in str(caught.value)
    assert caught.value.args[: len(make().args)] == make().args


@pytest.mark.parametrize("workers", [0, 2])
def test_stop_iteration_from_user_code_is_an_error(workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        run(raising(StopIteration()), range(5), workers=workers)
    with pytest.raises(RuntimeError, match="StopIteration"), Pool(iter(()).__next__, workers=workers, seed=0) as pool:
        list(pool.stream([0]))


@pytest.mark.parametrize(("value", "words"), [(threading.Lock(), "could not send"), (Unloadable(), "not be rebuilt")])
def test_a_record_that_cannot_be_sent_is_an_error(value, words):
    with pytest.raises(Exception, match=words):
        run(lambda _: (v for v in [1, value]), range(3))


def test_an_item_or_a_summary_that_cannot_be_sent_is_an_error():
    with pytest.raises(TypeError, match="could not be sent to a worker"):
        run(lambda item: (v for v in [item]), [1, threading.Lock()])
    with pytest.raises(TypeError, match="pickle"):
        run(lambda _: (v for v in [Ask(0, threading.Lock())]), [1])


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_in_the_items_comes_after_the_values_before_it(workers):
    seen = []
    with Pool(lambda: raising(None), workers=workers, seed=0) as pool, pytest.raises(ZeroDivisionError):
        seen.extend(value for _, value in pool.stream(2 // n for n in (2, 1, 0)))
    assert seen == [1, 2]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_in_a_decision_comes_after_the_values_before_it_and_names_its_item(workers):
    def work(item):
        yield item
        yield (yield Ask(0, item))

    with Pool(lambda: work, workers=workers, seed=0) as pool:
        values = pool.stream([2, 0, 1], decide=lambda item, step, summary: 8 // summary)
        assert [next(values)[1] for _ in range(3)] == [2, 4, 0]
        with pytest.raises(ZeroDivisionError, match="while working on 0"):
            next(values)


@pytest.mark.parametrize("workers", [0, 2])
def test_work_that_cannot_be_built_is_an_error_even_with_no_items(workers):
    with Pool(lambda: 1 // 0, workers=workers, seed=0) as pool, pytest.raises(ZeroDivisionError, match="started"):
        list(pool.stream([]))


def test_an_interrupt_with_no_workers_leaves_the_callers_generators_as_they_were():
    def work(item):
        yield random.random()
        raise KeyboardInterrupt

    before = random.getstate()
    with pytest.raises(KeyboardInterrupt):
        run(work, [0], workers=0)
    assert random.getstate() == before


def test_a_dead_worker_is_replaced_and_no_value_is_lost_or_repeated(tmp_path, caplog):
    def work(item):
        for number in range(4):
            if (item, number) == (2, 3) and count_call(tmp_path / "calls") <= 2:
                os.kill(os.getpid(), signal.SIGKILL)
            yield item, number

    assert run(work, range(8)) == [(item, number) for item in range(8) for number in range(4)]
    assert caplog.text.count("was killed by SIGKILL") == 2


@pytest.mark.parametrize(
    ("die", "words"), [(lambda: os.kill(os.getpid(), signal.SIGKILL), "SIGKILL"), (sys.exit, "exited with code 0")]
)
def test_work_that_kills_three_workers_is_an_error_with_the_signal_and_the_place(tmp_path, die, words):
    def work(item):
        if item == 5:
            count_call(tmp_path / "calls")
            die()
        yield Ask(0, None)
        yield item

    with pytest.raises(WorkerDiedError, match=f"row 5.*{words}"):
        run(work, range(9), decide=lambda *_: None, describe="row {}".format, prefetch=4)
    assert (tmp_path / "calls").read_text() == "..."


def test_workers_that_die_as_they_start_are_an_error():
    with pytest.raises(WorkerDiedError, match=r"started.*code 3"), Pool(lambda: os._exit(3), workers=2, seed=0) as pool:
        list(pool.stream(range(3)))


@pytest.mark.parametrize("hang", [lambda: time.sleep(600), lambda: os.kill(os.getpid(), signal.SIGSTOP)])
def test_a_hung_worker_is_ended_and_its_work_redone(tmp_path, hang):
    def work(item):
        if item == 1 and count_call(tmp_path / "calls") == 1:
            hang()
        yield item

    assert run(work, range(4), timeout=1) == [0, 1, 2, 3]


def test_work_that_always_hangs_is_a_timeout():
    with pytest.raises(TimeoutError, match=r"row 0.*timed out after 0.5 s"):
        run(lambda _: (time.sleep(600) for _ in "x"), [0], workers=1, timeout=0.5, describe="row {}".format)


def test_a_death_is_noticed_though_a_process_of_the_workers_keeps_its_socket(tmp_path):
    reader, writer = os.pipe()

    def work(item):
        if count_call(tmp_path / "calls") == 1:
            if not os.fork():
                os.close(writer)
                os.read(reader, 1)
            os._exit(1)
        yield item

    try:
        assert run(work, [5], workers=1) == [5]
    finally:
        os.close(writer)
        os.close(reader)
