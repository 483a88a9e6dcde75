import random
from collections import Counter

import numpy as np
import pytest

from airflow_pipeplugin import Loader
from airflow_pipeplugin.data.permutation import ONE_ROW, STRETCH, Permutation

BINS = 16


def whole(length, seed):
    return Permutation(length, seed).between(0, length)


def unevenness(counts):
    """Chi-squared for each cell, which is about 1 where only chance is at work."""
    return np.var(counts) / np.mean(counts)


@pytest.mark.parametrize("length", [1, 2, 7, ONE_ROW, ONE_ROW + 1, 3 * ONE_ROW - 1, 100_003, 1_000_001])
def test_each_number_comes_once_however_the_places_are_cut(length):
    numbers, rng = whole(length, length), random.Random(length)
    assert np.array_equal(np.sort(numbers), np.arange(length))
    permutation, start = Permutation(length, length), 0
    for _ in range(200):
        start = rng.choice([rng.randint(0, length), min(start + rng.randrange(STRETCH), length)])
        stop = min(start + rng.choice([0, 1, 64, STRETCH, 2 * STRETCH]), length)
        assert np.array_equal(permutation.between(start, stop), numbers[start:stop])


def test_all_orders_of_a_few_numbers_are_equally_likely():
    counts = Counter(tuple(whole(4, seed)) for seed in range(2400))
    assert len(counts) == 24
    assert unevenness(list(counts.values())) < 2


@pytest.mark.parametrize("length", [2 * ONE_ROW, 20_001, 300_007])
def test_neither_its_place_nor_an_earlier_number_nor_another_seed_foretells_a_number(length):
    numbers = whole(length, 0)
    for other in (np.arange(length), np.roll(numbers, 1), np.roll(numbers, ONE_ROW), whole(length, 1)):
        for bin_of in (lambda values: values * BINS // length, lambda values: values % BINS):
            assert unevenness(np.bincount(bin_of(other) * BINS + bin_of(numbers), minlength=BINS**2)) < 1.3


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataset_whose_order_would_not_fit_in_memory_starts_and_resumes(workers):
    loader, resumed = (Loader(range(10**11), 64, shuffle=True, seed=1, num_workers=n) for n in (0, workers))
    batches = iter(loader)
    assert next(batches).max() > 10**11 / 2
    resumed.load_state_dict(loader.state_dict())
    assert next(iter(resumed)).tolist() == next(batches).tolist()


def test_an_empty_dataset_may_be_shuffled():
    assert list(Loader([], 2, shuffle=True)) == []
