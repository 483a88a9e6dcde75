import gc
import os
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch

from airflow_pipeplugin.workers.pool import Pool
from airflow_pipeplugin.workers.sharing import shared_array
from tests.workers.support import descriptors, mapped_slots, run

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def filled(item):
    array = shared_array((1 << 18,), np.dtype("int32"))
    array[:] = item
    yield array


@pytest.mark.parametrize("size", [0, 6, 600_000])
def test_arrays_tensors_bytes_and_tables_arrive_equal_and_writable(size):
    base = np.arange(size).reshape(-1, 2)
    arrays = [base, base.T, base[::2], base.astype(">f4"), base.astype("M8[s]"), base > 3, np.array(1.5)]
    tensors = [torch.from_numpy(base).T, torch.ones(size, dtype=torch.bfloat16), torch.ones(2, requires_grad=True)]
    others = [b"x" * size * 4, pa.table({"n": base[:, 0]})]
    (got,) = run(lambda _: (value for value in [(arrays, tensors, others)]), [0], workers=1)
    for ours, theirs in zip(got[0], arrays, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert ours.flags.writeable
    for ours, theirs in zip(got[1], tensors, strict=True):
        assert (ours.dtype, ours.requires_grad, ours.equal(theirs)) == (theirs.dtype, theirs.requires_grad, True)
    assert got[2] == others


@pytest.mark.parametrize("size", [4, 100_000])
def test_a_value_is_sent_as_it_was_when_it_was_yielded(size):
    def work(_):
        buffer = np.zeros(size)
        for number in range(5):
            buffer[:] = number
            yield buffer

    assert [array[-1] for array in run(work, [0], workers=1)] == [0, 1, 2, 3, 4]


@linux_only
def test_batches_that_the_caller_keeps_never_change_and_most_are_copies():
    before = mapped_slots()
    with Pool(lambda: filled, workers=1, seed=0) as pool:
        kept = [torch.from_numpy(array)[5:9] for _, array in pool.stream(range(100))]
        assert mapped_slots() - before < 40
    assert [view.tolist() for view in kept] == [[item] * 4 for item in range(100)]


@linux_only
def test_slots_are_reused_and_take_no_room_in_dev_shm():
    before, names = mapped_slots(), set(os.listdir("/dev/shm"))
    with Pool(lambda: filled, workers=2, seed=0) as pool:
        for item, array in pool.stream(range(100)):
            assert array[0] == array[-1] == item
        assert 0 < mapped_slots() - before <= 2 * 6
        with open("/proc/self/maps") as maps:
            assert not [line for line in maps if "/dev/shm" in line and "pipeplugin" in line]
    assert not [name for name in set(os.listdir("/dev/shm")) - names if "pipeplugin" in name]


@linux_only
def test_no_memory_or_descriptor_outlives_a_run_that_is_cut_short():
    gc.collect()
    before = descriptors(), mapped_slots()
    with Pool(lambda: filled, workers=2, seed=0) as pool:
        for item, array in pool.stream(range(100)):  # noqa: B007
            if item == 5:
                break
    assert (descriptors(), mapped_slots()) == (before[0], before[1] + 1)
    assert array[-1] == 5
    del array
    assert mapped_slots() == before[1]


def test_a_row_of_a_tensor_goes_to_a_worker_without_the_rest_of_it():
    def work(row):
        yield row.tolist(), row.untyped_storage().nbytes()

    assert run(work, [torch.arange(1000).reshape(-1, 2)[1]], workers=1) == [([2, 3], 16)]
