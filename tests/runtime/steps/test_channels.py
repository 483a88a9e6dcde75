import itertools
import random
import threading
import time

import pytest

from airflow_pipeplugin.runtime.steps.channels import QueueError
from airflow_pipeplugin.steps import Instances, Loop, Op, Parallel, Queue, Serial, StopIf
from tests.support.steps import note, run, write


def producer(queue, times, name="item", start=0):
    numbers = itertools.count(start)
    return Loop(Op(lambda: next(numbers), outputs=name), queue.put(name), times=times)


def consumer(queue, seen, name="got", n=None, times=None):
    return Loop(queue.get(name, n=n), note(seen, name), times=times)


@pytest.mark.parametrize("capacity", [11, 3, 2, 1])
def test_seventeen_records_in_threes_are_six_reads(capacity):
    queue, seen = Queue("q", ["value"], capacity), []
    run(Parallel(producer(queue, 17), consumer(queue, seen, n=3)))
    assert seen == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11], [12, 13, 14], [15, 16]]


def test_a_full_queue_holds_its_writer_back():
    queue, sent, seen, leads = Queue("q", ["value"], 4), [], [], []
    writer = Loop(write("item"), queue.put("item"), note(sent, "item"), times=200)
    reader = Loop(
        Op(lambda: time.sleep(0.0005) or leads.append(len(sent) - len(seen))), queue.get("got"), note(seen, "got")
    )
    run(Parallel(writer, reader))
    assert len(seen) == 200
    assert max(leads) <= 4


def test_one_blob_may_fill_two_fields():
    queue, seen = Queue("q", ["a", "b"], 1), []
    run(Parallel(queue.put("x", "x"), Loop(queue.get("a", "b", n=2), note(seen, "a", "b"))), x=7)
    assert seen == [([7], [7])]


@pytest.mark.parametrize("seed", range(25))
def test_nothing_is_lost_or_repeated_among_writers_and_readers_that_end_at_different_times(seed):
    rng = random.Random(seed)
    queue, seen = Queue("q", ["value"], rng.randint(1, 8)), []
    counts = [rng.randrange(80) for _ in range(rng.randint(1, 4))]
    writers = [producer(queue, count, f"item{index}", 1000 * index) for index, count in enumerate(counts)]
    writers.append(Instances(3, producer(queue, 10, "scratch", 9000)))
    readers = [consumer(queue, seen, f"got{i}", rng.randint(1, 9), rng.randrange(6)) for i in range(rng.randrange(4))]
    readers.append(Instances(rng.randint(1, 3), consumer(queue, seen, n=rng.randint(1, 9))))
    run(Parallel(*rng.sample(writers + readers, len(writers + readers))))
    expected = [1000 * index + n for index, count in enumerate(counts) for n in range(count)] + [*range(9000, 9030)]
    assert sorted(itertools.chain(*seen)) == expected


def test_a_queue_closes_when_its_writer_ends_though_the_branch_goes_on():
    there, back, seen = Queue("there", ["value"], 2), Queue("back", ["value"], 2), []
    first = Serial(producer(there, 5), consumer(back, seen, "answer"))
    second = Serial(Loop(there.get("all", n=100), Op(sum, inputs=["all"], outputs="total")), back.put("total"))
    run(Parallel(first, second), total=0)
    assert seen == [10]


def test_a_writer_that_is_skipped_has_ended():
    queue, seen = Queue("q", ["value"], 2), []
    run(Parallel(Loop(StopIf("done"), producer(queue, 5)), consumer(queue, seen)), done=True)
    assert seen == []


def test_writers_leave_their_loops_when_the_last_reader_ends():
    queue, seen = Queue("q", ["value"], 2), []
    assert run(Serial(Parallel(producer(queue, None), consumer(queue, seen, times=3)), write("after")), ["after"])
    assert seen == [0, 1, 2]


def test_a_reader_may_close_the_queue_as_it_ends():
    queue, seen = Queue("q", ["value"], 1), []
    run(Parallel(producer(queue, None), Serial(consumer(queue, seen, times=2), queue.close())))
    assert seen == [0, 1]


def test_close_lets_readers_end_and_a_later_write_is_an_error():
    queue, seen, drained = Queue("q", ["value"], 9), [], threading.Event()
    writer = Serial(producer(queue, 2), queue.close(), Op(lambda: drained.wait(30)), queue.put("item"))
    with pytest.raises(QueueError, match=r"'q' got a record after close\(\)"):
        run(Parallel(writer, Serial(consumer(queue, seen), Op(lambda: drained.set()))), item=0)
    assert seen == [0, 1]


def test_a_queue_inside_a_loop_opens_again_in_each_pass():
    queue, seen = Queue("q", ["value"], 2), []
    run(Loop(Parallel(Serial(producer(queue, 3), queue.close()), consumer(queue, seen, n=5)), times=2))
    assert seen == [[0, 1, 2], [3, 4, 5]]


def test_a_get_in_a_branch_leaves_the_loop_around_it():
    left, right, seen = Queue("left", ["value"], 1), Queue("right", ["value"], 1), []
    pairs = Loop(Parallel(left.get("a"), right.get("b")), note(seen, "a", "b"))
    run(Parallel(producer(left, 2, "x"), producer(right, None, "y", 10), pairs))
    assert seen == [(0, 10), (1, 11)]


def test_an_instance_that_finds_the_queue_empty_does_not_cut_the_others_short():
    queue, seen = Queue("q", ["value"], 2), []
    run(Parallel(producer(queue, 2), Instances(5, queue.get("got"), Op(lambda: time.sleep(0.01)), note(seen, "got"))))
    assert sorted(seen) == [0, 1]


@pytest.mark.parametrize("side", ["writer", "reader"])
def test_a_failure_wakes_whatever_waits_on_a_queue_and_is_the_error(side):
    queue, fail, seen = Queue("q", ["value"], 1), Op(lambda: time.sleep(0.02) or 1 / 0), []
    writer = Serial(*[fail] * (side == "writer"), producer(queue, None))
    reader = Serial(*[fail] * (side == "reader"), consumer(queue, seen))
    with pytest.raises(ZeroDivisionError):
        run(Parallel(Serial(writer, note(seen)), Serial(reader, note(seen))))
    assert seen == []


def test_branches_that_wait_for_each_other_are_an_error_not_a_hang():
    first, second = Queue("first", ["value"], 1), Queue("second", ["value"], 1)
    writer = Serial(producer(first, 5), producer(second, 5))
    with pytest.raises(QueueError, match="every branch waits on a queue"):
        run(Parallel(writer, Serial(consumer(second, []), consumer(first, []))))
