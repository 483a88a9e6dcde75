import os
import random
import signal
import time
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from airflow_pipeplugin import Loader
from airflow_pipeplugin.workers.bundles import Bundle
from airflow_pipeplugin.workers.errors import WorkerDiedError
from tests.workers.support import count_call

SIZE, BATCHES = 2, 1500


class Audio(NamedTuple):
    array: np.ndarray
    nbytes: int


FORMS = [
    lambda index: (np.full(3, index, np.float32), index),
    lambda index: (np.full(3, index, np.float64), index),
    lambda index: (np.full((3, 1), index, np.float32), index),
    lambda index: (np.full(3, index, np.float32),),
    lambda index: (np.arange(index, index + 6).reshape(2, 3).T, index % 2 == 0, index / 2),
    lambda index: (np.zeros(0), index),
    lambda index: (torch.full((3,), index), index),
    lambda index: (index, torch.full((3,), index)),
    lambda index: (index, str(index)),
    lambda index: (index, [index, -index]),
    lambda index: {"x": index, "y": -index},
    lambda index: {"y": index, "x": -index},
    lambda index: {1: index},
    lambda index: {True: index},
    lambda index: {},
    lambda index: {"noisy": Audio(np.full(3, index), 1), "clean": Audio(np.zeros(3), 2)},
    lambda index: (np.full(3, index), Audio(np.zeros(3), index)),
    lambda index: np.full(3, index),
]


class Samples:
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return SIZE * BATCHES - 1

    def __getitem__(self, index):
        return self.make(index)


def exact(value):
    if isinstance(value, dict):
        return [(repr(key), exact(member)) for key, member in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [exact(member) for member in value]
    return value if isinstance(value, str) else (type(value), value.dtype, tuple(value.shape), value.tolist())


@pytest.fixture
def bundles(monkeypatch):
    """The sizes of those that were delivered."""
    sizes, spread = [], Bundle.__iter__
    monkeypatch.setattr(Bundle, "__iter__", lambda bundle: sizes.append(len(bundle)) or spread(bundle))
    return sizes


@pytest.mark.parametrize("tensors", [True, False, None])
@pytest.mark.parametrize("seed", range(3))
def test_batches_of_changing_forms_are_those_made_without_workers(seed, tensors, bundles):
    rng, forms = random.Random(seed), []
    while len(forms) < BATCHES:
        first = rng.randrange(len(FORMS) - 1)
        for _ in range(3):  # neighbours in FORMS differ in little
            forms += [FORMS[first + rng.randrange(2)]] * rng.choice([1, 10, 50])
    forms[-300:] = [FORMS[rng.choice([0, 4, 10])]] * 300
    samples = Samples(lambda index: forms[index // SIZE](index))
    batches = list(Loader(samples, SIZE, num_workers=2, tensors=tensors))
    assert bundles
    assert list(map(exact, batches)) == list(map(exact, Loader(samples, SIZE, tensors=tensors)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bool, torch.complex64, torch.bfloat16])
@pytest.mark.parametrize("whole", [True, False])
def test_tensors_travel_together_where_numpy_has_their_type(dtype, whole, bundles):
    rows = torch.arange(3 * SIZE * BATCHES).reshape(-1, 3).to(dtype)
    dataset = TensorDataset(rows, torch.arange(len(rows))) if whole else Samples(lambda index: (rows[index], index))
    batches = list(Loader(dataset, SIZE, num_workers=2))
    assert bool(bundles) == (dtype != torch.bfloat16)
    assert list(map(exact, batches)) == list(map(exact, DataLoader(dataset, SIZE)))


def test_tensors_that_need_gradients_still_do():
    batches = Loader(Samples(lambda index: (torch.ones(3, requires_grad=True), index)), SIZE, num_workers=2)
    assert all(values.requires_grad for values, _ in batches)


def test_members_that_only_look_like_arrays_end_no_worker(caplog):
    samples = Samples(lambda index: [Audio(np.full(3, index), 1), Audio(np.zeros(3), 2)])
    assert len(list(Loader(samples, SIZE, num_workers=1, tensors=True))) == BATCHES
    assert not caplog.records


def test_a_byte_order_is_kept(bundles):
    batches = list(Loader(Samples(lambda index: (np.full(3, index, ">f4"),)), 1, num_workers=1, tensors=False))
    assert bundles
    assert {values.dtype.str for (values,) in batches} == {">f4"}
    assert [values[0, 0] for (values,) in batches] == list(range(len(batches)))


def test_a_batch_that_is_kept_holds_none_of_its_neighbours(bundles):
    for values, labels in Loader(Samples(FORMS[0]), SIZE, num_workers=1, tensors=False):
        assert values.flags.writeable
        assert values.base is None or len(values.base) == values.nbytes
        assert labels.base is None or len(labels.base) == labels.nbytes
    assert bundles


def test_arrays_that_a_collate_function_reuses_are_sent_as_they_were():
    reused = np.zeros(1, int)

    def collate(samples):
        reused[0] = samples[0]
        return [reused]

    batches = Loader(Samples(int), SIZE, num_workers=1, collate_fn=collate)
    assert [first.item() for (first,) in batches] == list(range(0, SIZE * BATCHES, SIZE))


def test_a_worker_that_dies_after_part_of_a_run_repeats_no_batch(tmp_path, bundles):
    def dying(index):
        if index in (1001, 2001, 2501) and count_call(tmp_path / str(index)) == 1:
            time.sleep(0.1)  # the batches before it leave meanwhile
            os.kill(os.getpid(), signal.SIGKILL)
        return (index,)

    labels = [label for (batch,) in Loader(Samples(dying), SIZE, num_workers=2) for label in batch.tolist()]
    assert bundles
    assert labels == list(range(SIZE * BATCHES - 1))


@pytest.mark.parametrize(
    ("fail", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: os._exit(1), WorkerDiedError)]
)
def test_all_batches_before_a_failure_arrive(fail, error):
    batches = []
    with pytest.raises(error, match="batch 1234 of the loader"):
        batches.extend(Loader(Samples(lambda index: fail() if index == 2469 else (index,)), SIZE, num_workers=2))
    assert len(batches) == 1234
