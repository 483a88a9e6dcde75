import itertools
import os
import random
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import psutil
import pytest
import torch

from airflow_pipeplugin import Loader, get_worker_info
from airflow_pipeplugin.data.stream import Setting
from airflow_pipeplugin.workers.errors import WorkerDiedError
from tests.data.loader import support
from tests.data.loader.support import Augmented, epoch
from tests.workers.support import count_call, descriptors


class Calling(Augmented):
    def __init__(self, function, length=8):
        self.function, self.length = function, length

    def __getitem__(self, index):
        return self.function(index)


class Yielding:
    def __init__(self, function):
        self.function = function

    def __iter__(self):
        return iter(self.function())


SHARE = 0


def seed_and_set_share(worker_id):
    global SHARE
    random.seed(worker_id)
    SHARE = worker_id


def indices(loader):
    return sorted(index for batch in loader for index in batch[0].tolist())


def test_shuffling_gives_each_sample_once_in_a_new_order_that_the_seed_fixes():
    loader = Loader(range(50), 7, shuffle=True, seed=1)
    first, second = epoch(loader), epoch(loader)
    assert sorted(itertools.chain(*first)) == sorted(itertools.chain(*second)) == list(range(50))
    assert second != first == epoch(Loader(range(50), 7, shuffle=True, seed=1, num_workers=2))


def test_a_generator_or_torchs_global_seed_makes_shuffling_repeatable():
    def shuffled(seed, own):
        generator = (torch.Generator() if own else torch).manual_seed(seed)
        return epoch(Loader(range(50), 50, shuffle=True, generator=generator if own else None))

    for own in (False, True):
        assert shuffled(1, own) == shuffled(1, own) != shuffled(2, own)


def test_rare_draws_that_leave_no_trace_depend_only_on_the_position():
    def draw(index):
        if index % 1500 != 1499:
            return 0.0
        before, value = random.getstate(), random.random()
        random.setstate(before)
        return value

    alone, shared = (epoch(Loader(Calling(draw, 6000), 2, num_workers=workers, seed=1)) for workers in (0, 2))
    assert alone == shared
    assert len({batch[1] for batch in alone}) == 1 + 4


@pytest.mark.parametrize("dataset", [Augmented(), support.Sharded()])
def test_loading_in_this_process_leaves_its_generators_and_worker_info_alone(dataset):
    random.seed(0)
    for _ in Loader(dataset, 2, seed=1, lanes=2):
        assert random.getstate() == random.Random(0).getstate()
        assert get_worker_info() is torch.utils.data.get_worker_info() is None


def test_each_lane_is_seeded_and_sees_itself_as_a_worker():
    def look():
        info, torchs = get_worker_info(), torch.utils.data.get_worker_info()
        assert random.random() == random.Random(info.seed).random()
        assert torch.initial_seed() == torchs.seed
        assert type(info.dataset) is Yielding
        yield torchs.id, torchs.num_workers, info.seed - info.shared_seed

    assert epoch(Loader(Yielding(look), None, num_workers=2, lanes=3)) == [[0, 3, 0], [1, 3, 1], [2, 3, 2]]


def test_a_dataset_that_never_asks_for_its_worker_info_is_read_once():
    assert indices(Loader(support.Unsharded(), 2, num_workers=3)) == list(range(7))
    seeding = Loader(support.Unsharded(), 2, num_workers=2, worker_init_fn=lambda _: get_worker_info().seed)
    assert indices(seeding) == list(range(7))


@pytest.mark.parametrize("init", [lambda worker_id: np.random.seed(worker_id + 1), lambda _: Augmented()])
def test_a_worker_init_fn_that_only_seeds_or_ignores_its_id_does_not_repeat_the_data(init):
    assert indices(Loader(support.Unsharded(), 2, num_workers=2, worker_init_fn=init)) == list(range(7))


@pytest.mark.parametrize("through", ["global", "attribute", "environment", "partial"])
def test_a_worker_init_fn_may_shard_by_its_argument_alone(through):
    dataset = Yielding(lambda: ((n,) for n in range(SHARE + dataset.share + int(os.getenv("SHARE", "0")), 7, 2)))
    dataset.share = 0
    init = {
        "global": seed_and_set_share,
        "attribute": lambda worker_id: setattr(dataset, "share", worker_id),
        "environment": lambda worker_id: os.environ.update(SHARE=str(worker_id)),
        "partial": partial(setattr, dataset, "share"),
    }[through]
    for workers in (2, 1, 0):
        assert indices(Loader(dataset, 2, num_workers=workers, lanes=2, worker_init_fn=init)) == list(range(7))


def test_a_dataset_that_asks_late_loses_and_repeats_nothing():
    chained = torch.utils.data.ChainDataset([support.Unsharded(5), support.Sharded(6)])
    assert indices(Loader(chained, 2, num_workers=3)) == sorted([*range(5), *range(6)])


@pytest.mark.parametrize("dataset", [Augmented(), support.Sharded(), support.Unsharded()])
@pytest.mark.parametrize("persistent", [False, True])
def test_worker_init_fn_runs_once_in_each_worker_after_seeding(tmp_path, dataset, persistent):
    def init(worker_id):
        assert torch.initial_seed() == get_worker_info().seed
        count_call(tmp_path / str(worker_id))

    loader = Loader(dataset, num_workers=2, worker_init_fn=init, persistent_workers=persistent)
    assert epoch(loader) != epoch(loader)
    assert [(tmp_path / name).read_text() for name in "01"] == ["." if persistent else ".."] * 2


@pytest.mark.parametrize("dataset", [[0], support.Unsharded()])
def test_a_failure_of_worker_init_fn_reaches_the_caller_even_from_an_idle_worker(dataset):
    with pytest.raises(ZeroDivisionError):
        list(Loader(dataset, num_workers=2, worker_init_fn=lambda worker_id: 1 / (1 - worker_id)))


@pytest.mark.parametrize("dataset", [Augmented(40), support.Sharded(40), support.Counting()])
def test_persistent_workers_give_a_whole_epoch_after_a_break(dataset):
    loader = Loader(dataset, 2, num_workers=2, persistent_workers=True)
    next(iter(loader))
    workers = psutil.Process().children()
    assert indices(loader) == list(range(dataset.length))
    assert psutil.Process().children() == workers


def test_persistent_workers_are_renewed_when_the_dataset_has_grown():
    samples = [0, 1]
    loader = Loader(samples, 4, num_workers=1, persistent_workers=True)
    assert epoch(loader) == [[0, 1]]
    samples.append(2)
    assert epoch(loader) == [[0, 1, 2]]


@pytest.mark.parametrize("dataset", [Augmented(100), support.Sharded(100)])
def test_break_stops_the_workers_at_once(dataset):
    before = descriptors(), psutil.Process().children()
    loader = Loader(dataset, num_workers=2)
    for _ in loader:
        break
    assert (descriptors(), psutil.Process().children()) == before


@pytest.mark.parametrize("kind", [Augmented, support.Counting, support.Sharded, support.Stateful])
def test_workers_that_die_change_nothing(tmp_path, kind):
    def deadly(samples):
        if count_call(tmp_path / "calls") in (3, 8):
            os.kill(os.getpid(), signal.SIGKILL)
        return samples

    expected = epoch(Loader(kind(), seed=1, num_workers=2, collate_fn=list))
    assert epoch(Loader(kind(), seed=1, num_workers=2, collate_fn=deadly)) == expected
    assert len((tmp_path / "calls").read_text()) > 8


def test_a_sample_that_kills_workers_is_named_though_batches_travel_together():
    dataset = Calling(lambda index: os.kill(os.getpid(), signal.SIGKILL) if index == 3001 else index, 4000)
    with pytest.raises(WorkerDiedError, match=r"batch 1500 of the loader, indices \[3000, 3001\].*SIGKILL"):
        list(Loader(dataset, 2, num_workers=2))


def test_a_lane_that_always_dies_at_one_place_is_an_error():
    dataset = Yielding(lambda: (os._exit(1) if n == 20 else n for n in range(30)))
    with pytest.raises(WorkerDiedError, match="exited with code 1"):
        list(Loader(dataset, 2, num_workers=1))


def test_a_hung_dataset_times_out():
    with pytest.raises(RuntimeError, match="timed out"):
        list(Loader(Calling(lambda _: time.sleep(600)), num_workers=1, timeout=0.3))


@pytest.mark.parametrize("workers", [0, 2])
def test_errors_name_the_batch_and_never_end_the_data_in_silence(workers):
    batches = iter(Loader(Calling(lambda index: next(iter(range(index, 5)))), 2, num_workers=workers))
    assert epoch(itertools.islice(batches, 2)) == [[0, 1], [2, 3]]
    with pytest.raises(RuntimeError, match=r"(?s)StopIteration.*batch 2 of the loader, indices \[4, 5\]") as caught:
        next(batches)
    assert "at index 5" in str(caught.value)
    with pytest.raises(IndexError, match="Index 9 is out of range for a dataset of 3"):
        list(Loader([0, 1, 2], sampler=[0, 9], num_workers=workers))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("sampler", [None, range(8)])
def test_a_caller_who_catches_an_error_may_go_on_with_the_next_batch(workers, sampler):
    batches = iter(Loader(Calling(lambda index: index + 0 // (index % 5 - 2)), 2, sampler=sampler, num_workers=workers))
    for expected in ([0, 1], [4, 5]):
        assert next(batches).tolist() == expected
        with pytest.raises(ZeroDivisionError):
            next(batches)
    assert list(batches) == []


def test_an_iterable_dataset_that_has_failed_does_not_seem_to_have_ended():
    batches = iter(Loader(Yielding(lambda: (1 // n for n in [0, 1]))))
    with pytest.raises(ZeroDivisionError, match="batch 0"):
        next(batches)
    with pytest.raises(RuntimeError, match="already failed"):
        next(batches)


def test_a_failing_sampler_fails_after_the_batches_that_it_gave():
    stream = Loader(range(9), sampler=(6 // n for n in (3, 2, 0))).open(Setting(workers=2))
    assert next(stream) == [2]
    assert stream.has_next()
    assert next(stream) == [3]
    with pytest.raises(ZeroDivisionError):
        stream.has_next()
    with pytest.raises(ZeroDivisionError):
        next(stream)


class Upward:
    """A sampler with a length, and so read far ahead, that fails before its end."""

    read = 0

    def __len__(self):
        return 2000

    def __iter__(self):
        while self.read < 1000:
            self.read += 1
            yield self.read - 1
        raise KeyError("the sampler")


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_lanes_give_every_batch_that_comes_before_a_samplers_error(workers):
    given = []
    with pytest.raises(KeyError, match="the sampler"):
        given.extend(batch[0].item() for batch in Loader(support.Counting(), sampler=Upward(), num_workers=workers))
    assert given == list(range(1000))


@pytest.mark.parametrize("workers", [1, 2])
def test_lanes_that_take_many_batches_at_a_time_read_a_sampler_no_further_ahead(workers):
    sampler = Upward()
    loader = Loader(support.Counting(), sampler=sampler, num_workers=workers, collate_fn=len)
    for consumed, _ in enumerate(itertools.islice(loader, 700), 1):
        assert sampler.read == (consumed // 32 + 4 * workers) * 32
        time.sleep(0.01 * (consumed % 31 == 0))


@pytest.mark.parametrize("options", [{"shuffle": True}, {"sampler": range(1001)}, {"batch_size": None}])
def test_lanes_give_the_same_however_many_batches_they_take_at_a_time(options):
    options = {"dataset": support.Counting(), "batch_size": 2, "lanes": 3, "seed": 1} | options
    options["dataset"].length = 1001
    assert epoch(Loader(**options, num_workers=2)) == epoch(Loader(**options))


@pytest.mark.parametrize("dataset", [Augmented(), support.Counting()])
def test_how_far_a_sampler_is_read_does_not_depend_on_the_speed_of_the_workers(dataset):
    for pause in (0, 0.006):
        counter = itertools.count()
        sampler = (number % 7 for number in counter)
        loader = Loader(dataset, sampler=sampler, num_workers=2, collate_fn=lambda _, pause=pause: time.sleep(pause))
        assert len(list(itertools.islice(loader, 200))) == 200
        assert next(counter) == 200 + 8


def test_an_endless_dataset_is_read_only_a_little_ahead(tmp_path):
    dataset = Yielding(lambda: (count_call(tmp_path / "calls") for _ in itertools.count()))
    batches = iter(Loader(dataset, num_workers=1))
    assert epoch(itertools.islice(batches, 3)) == [[1], [2], [3]]
    assert len((tmp_path / "calls").read_text()) <= 3 + 2


@pytest.mark.parametrize("workers", [0, 2])
def test_large_batches_that_the_caller_keeps_never_change(workers):
    batches = list(Loader(Calling(lambda index: np.full(20_000, index), 400), 4, num_workers=workers))
    assert np.concatenate(batches)[:, -1].tolist() == list(range(400))


def test_spawned_workers_give_the_same_batches():
    dataset = Yielding(lambda: ((get_worker_info().id, random.random()) for _ in range(3)))
    forked, spawned = (
        epoch(Loader(dataset, 2, num_workers=2, seed=1, multiprocessing_context=m)) for m in ("fork", "spawn")
    )
    assert forked == spawned


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"num_workers": -1}, "num_workers must be"),
        ({"timeout": -1}, "timeout must not"),
        ({"multiprocessing_context": "threads"}, "'fork' or 'spawn'"),
        ({"shuffle": True, "sampler": [0]}, "mutually exclusive"),
        ({"batch_size": 2, "batch_sampler": [[0]]}, "mutually exclusive"),
        ({"batch_size": None, "drop_last": True}, "mutually exclusive"),
        ({"dataset": support.Sharded(), "shuffle": True}, "its own order"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        Loader(**{"dataset": [0], **options})


def test_it_works_with_no_torch_installed():
    script = """
import sys

class NoTorch:
    def find_spec(self, name, *_):
        assert name != "torch"

sys.meta_path.insert(0, NoTorch())
from airflow_pipeplugin import Loader
loader = Loader([{"n": n} for n in range(3)], 2, num_workers=2, pin_memory=True)
assert "numpy" not in sys.modules
print([batch["n"] for batch in loader])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[array([0, 1]), array([2])]\n"


def test_a_loader_without_workers_gives_tensors_inside_a_worker_too():
    def kinds(_):
        return [type(batch).__name__ for batch in Loader([np.zeros(2)] * 2, 2, tensors=True)]

    assert list(Loader(Calling(kinds, 1), None, num_workers=1)) == [["Tensor"]]
