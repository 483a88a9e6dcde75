import io
import time
from itertools import islice, product

import numpy as np
import pytest
import torch
from torch.utils import data
from torchdata.stateful_dataloader import sampler as torchdata_samplers

from airflow_pipeplugin import Job, Loader, get_worker_info
from airflow_pipeplugin.data.stream import InputChangedError, Setting
from airflow_pipeplugin.state import codec
from tests.data.loader import support
from tests.data.loader.support import Augmented, epoch, plain


class RewindingSampler:
    def __init__(self):
        self.read = self.epochs = 0

    def __iter__(self):
        while self.read < 7:
            self.read += 1
            yield (self.read + self.epochs) % 7
        self.read, self.epochs = 0, self.epochs + 1

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


def streaming():
    import datasets

    rows = datasets.Dataset.from_dict({"n": list(range(7))})
    return rows.to_iterable_dataset(num_shards=3).map(lambda row: {"noise": support.noise()[0]})


CASES = {
    "shuffled": lambda: {"dataset": Augmented(), "shuffle": True},
    "random sampler": lambda: {"dataset": Augmented(), "sampler": data.RandomSampler(range(7))},
    "sampler with a generator": lambda: {
        "dataset": Augmented(),
        "sampler": data.WeightedRandomSampler([1] * 7, 7, generator=torch.Generator().manual_seed(1)),
    },
    "stateful sampler": lambda: {"dataset": Augmented(), "sampler": RewindingSampler()},
    "stateful sampler iterator": lambda: {
        "dataset": Augmented(),
        "sampler": torchdata_samplers.RandomSampler(range(7)),
    },
    "stateful distributed sampler": lambda: {
        "dataset": Augmented(),
        "sampler": torchdata_samplers.StatefulDistributedSampler(range(7), num_replicas=1, rank=0),
    },
    "stateful indexed": lambda: {"dataset": support.Counting(), "shuffle": True},
    "replayed": lambda: {"dataset": support.Sharded()},
    "read once": lambda: {"dataset": support.Unsharded()},
    "sharded by worker_init_fn": lambda: {"dataset": support.Bounded(), "worker_init_fn": support.shard_by_bounds},
    "stateful iterable": lambda: {"dataset": support.Stateful()},
    "stateful persistent": lambda: {"dataset": support.Stateful(), "persistent_workers": True},
    "starts where told": lambda: {"dataset": support.StartsWhereTold()},
    "stateful iterator": lambda: {"dataset": support.WithCursor()},
    "its own iterator": lambda: {"dataset": support.OwnCursor()},
    "hugging face streaming": lambda: {"dataset": streaming()},
}


def stored(state):
    file = io.BytesIO()
    torch.save(codec.decode(codec.encode(state)), file)
    return torch.load(io.BytesIO(file.getvalue()))


def record(loader, epochs):
    """The batches of each epoch, and every state on the way with the epoch and position at which it resumes."""
    batches, states = [], [(0, 0, loader.state_dict())]
    for number in range(epochs):
        batches.append([])
        for batch in loader:
            batches[-1].append(plain(batch))
            states.append((number, len(batches[-1]), loader.state_dict()))
        states.append((number + 1, 0, loader.state_dict()))
    return batches, states


@pytest.mark.parametrize(
    ("case", "first", "later"),
    [
        *product(CASES, [2], [0, 1, 3]),
        *product(["stateful indexed", "stateful iterable", "starts where told", "hugging face streaming"], [0], [0, 2]),
    ],
)
def test_state_at_every_position_resumes_with_other_workers_and_into_the_next_epoch(case, first, later):
    batches, states = record(Loader(**CASES[case](), batch_size=2, num_workers=first), epochs=3)
    assert len(batches[0]) == len(batches[2]) == 4
    assert batches[0] != batches[1]
    for number, position, state in states[: 11 if not later else 6]:
        resumed = Loader(**CASES[case](), batch_size=2, num_workers=later)
        resumed.load_state_dict(stored(state))
        assert epoch(resumed) == batches[number][position:], (number, position)
        if number < 2:
            assert epoch(resumed) == batches[number + 1], (number, position)


@pytest.mark.parametrize("case", CASES)
def test_a_stream_resumes_again_and_again_and_looking_ahead_changes_nothing(case):
    def opened(workers, state=None):
        torch.manual_seed(0)
        return Loader(**CASES[case](), batch_size=2).open(Setting(seed=3, workers=workers), state)

    expected = [plain(batch) for batch in iter(opened(2).__next__, None)]
    stream, got = opened(2), []
    while True:
        state, generator = codec.encode(stream.state()), torch.get_rng_state()
        more = stream.has_next()
        assert (codec.encode(stream.state()), generator.tolist()) == (state, torch.get_rng_state().tolist())
        if not more:
            break
        got.append(plain(next(stream)))
        stream.close()
        stream = opened(len(got) % 2, codec.decode(codec.encode(stream.state())))
    stream.close()
    assert got == expected


@pytest.mark.parametrize("kind", [support.Sharded, support.Stateful, support.Counting])
@pytest.mark.parametrize(("first", "later", "fails_in"), [(2, 3, 1), (2, 0, 2), (0, 2, 1)])
def test_a_retry_with_other_workers_changes_no_later_pass_or_epoch(tmp_path, kind, first, later, fails_in):
    def run(run_id, workers, fails_in=None):
        job, dataset = Job("lanes", max_epochs=3, commit_every=0), kind()

        @job.epoch.task(version="1")
        def seen(ctx):
            state = ctx.resume(seen=[])
            for _ in range(2):
                for batch in ctx.feed(Loader(dataset, 2), workers=workers):
                    state.seen.append(plain(batch))
                    if (ctx.epoch, len(state.seen)) == (fails_in, 2):
                        raise ZeroDivisionError
            return state.seen

        return job.run(workspace=tmp_path, run_id=run_id)["seen"]

    with pytest.raises(ZeroDivisionError):
        run("retried", first, fails_in)
    assert run("retried", later) == run("undisturbed", first)


def test_a_dataset_first_read_with_no_workers_is_not_shown_one_later():
    class Asking:
        def __iter__(self):
            return (get_worker_info() is None for _ in range(2))

    resumed = Loader(Asking(), num_workers=2)
    resumed.load_state_dict(after_one_batch(Loader(Asking())))
    assert epoch(resumed) == [[True]]


def test_a_resume_puts_a_distributed_sampler_back_in_its_epoch():
    def loader():
        return Loader(range(12), 2, sampler=data.DistributedSampler(range(12), num_replicas=1, rank=0))

    first, second = loader(), loader()
    first.sampler.set_epoch(5)
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert epoch(second) == epoch(batches)


def after_one_batch(loader):
    next(iter(loader))
    return loader.state_dict()


def test_replayed_data_that_differs_is_refused():
    resumed = Loader(iter([1, 5, 3, 4]), 2, num_workers=1)
    resumed.load_state_dict(after_one_batch(Loader(iter([1, 2, 3, 4]), 2)))
    with pytest.raises(InputChangedError, match="differ from those read before"):
        list(resumed)


def test_a_long_replay_is_not_taken_for_a_hung_worker():
    def loader(pause, **options):
        return Loader((time.sleep(pause) or n for n in range(31)), **options)

    first, resumed = loader(0), loader(0.05, num_workers=1, timeout=1)
    list(islice(first, 30))
    resumed.load_state_dict(first.state_dict())
    assert epoch(resumed) == [[30]]


def test_a_sampler_that_gives_other_indices_is_refused():
    resumed = Loader(range(4), 2, sampler=[1, 0, 2, 3])
    resumed.load_state_dict(after_one_batch(Loader(range(4), 2, sampler=[0, 1, 2, 3])))
    with pytest.raises(InputChangedError, match="other indices"):
        list(resumed)


def test_a_shuffle_that_an_upgrade_has_changed_is_refused_only_in_mid_epoch(monkeypatch):
    loader = Loader(range(100), 10, shuffle=True, seed=1)
    batches = iter(loader)
    unbegun = loader.state_dict()
    next(batches)
    begun = loader.state_dict()
    monkeypatch.setattr(np.random, "PCG64", np.random.Philox)
    loader.load_state_dict(begun)
    with pytest.raises(InputChangedError, match="shuffles in another order"):
        iter(loader)
    loader.load_state_dict(unbegun)
    assert sorted(np.concatenate(list(loader))) == list(range(100))


def test_a_state_that_does_not_fit_shows_the_saved_and_the_current_value():
    state = after_one_batch(Loader(range(8), 2))
    with pytest.raises(InputChangedError, match="samples was 8 and is 9, batch_size was 2 and is 3"):
        Loader(range(9), 3).load_state_dict(state)
    with pytest.raises(ValueError, match="another library"):
        Loader(range(8), 2).load_state_dict({"_num_yielded": 1})


class Introduced(support.Counting):
    def __getitem__(self, index):
        return index, get_worker_info().id, get_worker_info().dataset is self


@pytest.mark.parametrize("later", [0, 1])
def test_the_lanes_of_an_indexed_dataset_keep_their_worker_info_on_fewer_workers(later):
    first, second = (Loader(Introduced(), num_workers=workers, seed=1) for workers in (2, later))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert epoch(second) == epoch(batches)
