import random

import numpy as np
import pytest
import torch

from airflow_pipeplugin.state import codec
from airflow_pipeplugin.workers import bookmarks
from airflow_pipeplugin.workers.seeds import (
    OwnGenerators,
    bookmark_globals,
    capture_globals,
    derive,
    lasting_generator,
    restore_globals,
    seed_globals,
)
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


@pytest.fixture(params=[np.random.MT19937, np.random.PCG64])
def numpy_bits(request):
    original = np.random.get_bit_generator()
    np.random.set_bit_generator(request.param())
    yield
    np.random.set_bit_generator(original)


@pytest.mark.usefixtures("numpy_bits")
@pytest.mark.parametrize("layout_is_known", [True, False])
def test_a_bookmark_changes_nothing_and_leads_back_from_anywhere(monkeypatch, layout_is_known):
    if not layout_is_known:
        monkeypatch.setattr(bookmarks, "_twister_of_random", lambda: None)
    choices = random.Random(0)

    def wander():
        np.random.random(choices.choice([0, 1, 311, 700]))  # to and past the end of the twister's words
        random.randbytes(choices.choice([0, 4, 2492, 2496, 5000]))
        for _ in range(choices.randrange(3)):  # an odd number of normals leaves one waiting
            draws()

    seed_globals(1)
    for _ in range(200):
        wander()
        here = capture_globals()
        go_back = bookmark_globals()
        assert capture_globals() == here
        assert bookmarks.TWISTER.unpack(here["random"]["words"]) == random.getstate()[1]
        for move in wander, lambda: seed_globals(2):
            move()
            go_back()
            assert capture_globals() == here


def test_python_and_numpy_lay_their_twisters_out_as_quick_bookmarks_need():
    assert bookmarks._twister_of_random() is not None
    assert bookmarks._twister_of(np.random.MT19937()) is not None


def test_own_generators_go_on_where_they_were_whatever_the_caller_draws():
    seed_globals(5)
    expected = [draws() for _ in range(3)]
    generators = OwnGenerators(5)
    generators.watched = True
    with generators:
        pass
    assert not generators.used
    for own in expected:
        draws()
        callers = capture_globals()
        with generators:
            assert draws() == own
        assert generators.used
        assert capture_globals() == callers


def test_the_draws_that_saved_positions_rest_on_stay_the_same():
    assert lasting_generator(1).permutation(10).tolist() == [8, 4, 7, 0, 1, 2, 5, 9, 6, 3]
