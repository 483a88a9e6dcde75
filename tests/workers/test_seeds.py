import random

import numpy as np
import pytest
import torch

from airflow_pipeplugin.state import codec
from airflow_pipeplugin.workers import generators
from airflow_pipeplugin.workers.seeds import (
    OwnGenerators,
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


@pytest.fixture(params=[np.random.MT19937, np.random.PCG64, np.random.Philox, np.random.SFC64])
def numpy_bits(request):
    original = np.random.get_bit_generator()
    np.random.set_bit_generator(request.param())
    yield
    np.random.set_bit_generator(original)


def hide_the_layouts(monkeypatch):
    monkeypatch.setattr(generators, "_memory_of_random", lambda: None)
    monkeypatch.setattr(generators, "_memory_of_numpy", lambda *_: None)


def as_the_libraries_report():
    return random.getstate(), codec.encode(np.random.get_state(legacy=False)), torch.get_rng_state().tolist()


@pytest.mark.usefixtures("numpy_bits")
@pytest.mark.parametrize("layout_is_known", [True, False])
def test_a_capture_changes_nothing_and_leads_back_from_anywhere(monkeypatch, layout_is_known):
    if not layout_is_known:
        hide_the_layouts(monkeypatch)
    choices = random.Random(0)

    def wander():
        np.random.random(choices.choice([0, 1, 311, 700]))  # to and past the end of the twister's words
        random.randbytes(choices.choice([0, 4, 2492, 2496, 5000]))
        for _ in range(choices.randrange(3)):  # an odd number of normals leaves one waiting
            draws()

    seed_globals(1)
    for _ in range(200):
        wander()
        reported, here = as_the_libraries_report(), capture_globals()
        assert as_the_libraries_report() == reported
        assert capture_globals() == here
        assert generators.TWISTER.unpack(here["random"]["words"]) == random.getstate()[1]
        for move in wander, lambda: seed_globals(2), lambda: np.random.set_bit_generator(np.random.PCG64DXSM()):
            move()
            restore_globals(here)
            assert as_the_libraries_report() == reported
            assert capture_globals() == here


@pytest.mark.parametrize("hidden_from", ["capture", "restore"])
def test_a_capture_holds_where_the_libraries_lay_their_memory_out_in_another_way(monkeypatch, hidden_from):
    seed_globals(1)
    draws()
    if hidden_from == "capture":
        hide_the_layouts(monkeypatch)
    here, expected = capture_globals(), [draws(), draws()]
    monkeypatch.undo()
    if hidden_from == "restore":
        hide_the_layouts(monkeypatch)
    restore_globals(here)
    assert [draws(), draws()] == expected


def test_python_and_numpy_lay_their_twisters_out_as_quick_captures_need():
    assert generators._memory_of_random() is not None
    assert generators._memory_of_numpy(np.random, np.random.MT19937()) is not None


class Device:
    """Stands in for a CUDA generator. `tests/test_gpu.py` has the real ones."""

    seed = offset = None

    def manual_seed(self, seed):
        self.seed, self.offset = seed, 0
        return self

    def set_offset(self, offset):
        self.offset = offset

    def initial_seed(self):
        return self.seed

    def get_offset(self):
        return self.offset


def start_cuda(monkeypatch, count):
    """The seed and offset of each device, once the calls that torch keeps for this moment have run."""
    devices = [Device() for _ in range(count)]
    monkeypatch.setattr(torch.cuda, "default_generators", devices)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda.random, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda.random, "current_device", lambda: 0)
    for call, _ in filter(None, torch.cuda._lazy_seed_tracker.get_calls()):
        call()
    return [(device.seed, device.offset) for device in devices]


def test_a_seed_reaches_cuda_whenever_that_starts(monkeypatch):
    torch.manual_seed(1)
    seed_globals(2)
    before = capture_globals()
    assert start_cuda(monkeypatch, 2) == [(2, 0), (2, 0)]
    assert capture_globals() == before
    seed_globals(3)
    assert [device.seed for device in torch.cuda.default_generators] == [3, 3]


SEEDERS = [torch.manual_seed, torch.cuda.manual_seed, torch.cuda.manual_seed_all]


@pytest.mark.parametrize("first", SEEDERS)
@pytest.mark.parametrize("second", SEEDERS)
def test_the_callers_seeds_for_cuda_are_put_back_before_that_starts(monkeypatch, first, second):
    seed_globals(1)
    first(-5)
    second(6)
    expected = [(seed % 2**64, offset) for seed, offset in start_cuda(monkeypatch, 3)]
    monkeypatch.undo()
    with OwnGenerators(2):
        pass
    assert start_cuda(monkeypatch, 3) == expected


def test_no_seed_is_left_waiting_for_a_caller_that_gave_none(monkeypatch):
    """It would undo the caller's `set_rng_state`."""
    monkeypatch.setattr(torch.cuda, "_lazy_seed_tracker", type(torch.cuda._lazy_seed_tracker)())
    with OwnGenerators(2):
        pass
    assert start_cuda(monkeypatch, 1) == [(None, None)]


@pytest.mark.parametrize("count", [1, 3, 4])
def test_a_state_of_cuda_outlasts_earlier_seeds_and_fits_any_number_of_devices(monkeypatch, count):
    seed_globals(1)
    start_cuda(monkeypatch, 3)
    torch.cuda.default_generators[0].offset = 8
    stored = codec.encode(capture_globals())
    monkeypatch.undo()
    seed_globals(2, devices=True)
    torch.cuda.manual_seed(3)
    restore_globals(codec.decode(stored))
    assert codec.encode(capture_globals()) == stored
    assert start_cuda(monkeypatch, count) == [(1, 8), (1, 0), (1, 0), (1, 0)][:count]


def test_own_generators_go_on_where_they_were_whatever_the_caller_draws():
    seed_globals(5)
    expected = [draws() for _ in range(3)]
    own_ones = OwnGenerators(5)
    with own_ones:
        pass
    assert not own_ones.used
    for own in expected:
        draws()
        callers = capture_globals()
        with own_ones:
            assert draws() == own
        assert own_ones.used
        assert capture_globals() == callers


def test_the_draws_that_saved_positions_rest_on_stay_the_same():
    assert lasting_generator(1).permutation(10).tolist() == [8, 4, 7, 0, 1, 2, 5, 9, 6, 3]
