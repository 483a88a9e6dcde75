import random

import numpy as np
import pytest
import torch

from airflow_pipeplugin.state import codec
from airflow_pipeplugin.workers.seeds import capture_globals, derive, lasting_generator, restore_globals, seed_globals
from tests.workers.support import run


def draws():
    return random.gauss(), np.random.normal(), torch.rand(1).item()


def test_workers_are_seeded_by_the_formula_of_torch():
    base = derive(7, "train", 3)
    for worker, got in enumerate(run(lambda _: (draws() for _ in "x"), range(2), seed=base)):
        random.seed(base + worker)
        torch.manual_seed(base + worker)
        np.random.seed(np.random.SeedSequence([worker, base & 0xFFFFFFFF, base >> 32, 0]).generate_state(4))
        assert got == draws()


def test_no_two_epochs_or_workers_share_a_seed():
    seeds = [derive(seed, "train", epoch) + worker for seed in range(20) for epoch in range(50) for worker in range(16)]
    assert len(set(seeds)) == len(seeds)


@pytest.mark.parametrize("devices", [False, True])
def test_captured_generators_can_be_stored_and_restored(devices):
    seed_globals(1, devices=devices)
    draws()
    stored = codec.encode(capture_globals())
    expected = draws()
    seed_globals(2)
    restore_globals(codec.decode(stored))
    assert draws() == expected


def test_the_draws_that_saved_positions_rest_on_stay_the_same():
    assert lasting_generator(1).permutation(10).tolist() == [8, 4, 7, 0, 1, 2, 5, 9, 6, 3]
