from collections import OrderedDict, UserDict
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.utils import data
from torchdata.stateful_dataloader import StatefulDataLoader

from airflow_pipeplugin import Loader
from tests.data.loader.support import epoch, my_share


class Point(NamedTuple):
    x: int
    name: str


class Samples(data.Dataset):
    def __init__(self, make, length=7):
        self.make, self.length = make, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


def everything(n):
    return {
        "numbers": (n, n / 3, n % 2 == 0, np.float32(n), np.uint8(n), np.bool_(n)),
        "mixed": [n if n % 2 else n + 0.5, np.ones(2, "f4" if n % 2 else "i8")],
        "text": f"sample {n}",
        "nested": OrderedDict(point=Point(n, str(n)), words=["a", b"b"], other=UserDict(n=n)),
        "arrays": [np.full((2, 3), n, "i2"), np.array(n), np.full((300, 300), n, "f4").T],
        "tensors": (torch.tensor(n), torch.full((2,), n, dtype=torch.bfloat16), torch.full((300, 300), n)),
    }


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    elif isinstance(theirs, dict | UserDict):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 3},
        {"batch_size": 3, "drop_last": True},
        {"batch_size": None},
        {"batch_size": 2, "sampler": [6, 0, 3]},
        {"batch_size": None, "sampler": [6, 0, 3]},
        {"batch_sampler": [[1, 0], [6], [2, 3, 4]]},
        {"batch_sampler": data.BatchSampler(range(7), 2, drop_last=True)},
        {"batch_size": 3, "collate_fn": lambda samples: [sample["text"] for sample in samples]},
        {"batch_size": 3, "collate_fn": data.default_collate, "pin_memory": True},
    ],
    ids=lambda options: "-".join(options),
)
@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_batches_and_length_equal_torchs(options, workers):
    ours = Loader(Samples(everything), num_workers=workers, **options)
    theirs = data.DataLoader(Samples(everything), **options)
    assert_same(list(ours), list(theirs))
    assert len(ours) == len(theirs) == len(iter(ours))


@pytest.mark.parametrize("drop_last", [False, True])
def test_an_iterable_dataset_is_interleaved_as_by_torch(drop_last):
    class Uneven(data.IterableDataset):
        def __iter__(self):
            return iter([n for n in my_share(23) if n % 2 or n < 8])

    options = {"batch_size": 3, "num_workers": 2, "drop_last": drop_last, "multiprocessing_context": "fork"}
    assert_same(list(Loader(Uneven(), **options)), list(data.DataLoader(Uneven(), **options)))


@pytest.mark.parametrize("workers", [0, 2])
def test_tensor_datasets_subsets_and_many_small_batches_equal_torchs(workers):
    tensors = data.TensorDataset(torch.rand(3001, 2), torch.arange(3001))
    for dataset in (tensors, data.Subset(tensors, range(5, 3000, 2))):
        assert_same(list(Loader(dataset, 4, num_workers=workers)), list(data.DataLoader(dataset, 4)))


def test_a_distributed_sampler_follows_set_epoch():
    sampler = data.DistributedSampler(range(20), num_replicas=2, rank=1)
    loader = Loader(range(20), 4, sampler=sampler, num_workers=2, persistent_workers=True)
    for number in range(2):
        sampler.set_epoch(number)
        assert epoch(loader) == epoch(data.DataLoader(range(20), 4, sampler=sampler))


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"sampler": [3, 1, 2]}, {"drop_last": True}])
def test_the_samplers_that_programs_look_at_are_there(options):
    ours, theirs = (kind[int](range(7), 2, **options) for kind in (Loader, data.DataLoader))
    assert (len(ours.sampler), len(ours.batch_sampler)) == (len(theirs.sampler), len(theirs.batch_sampler))


class Position(data.IterableDataset):
    def __init__(self):
        self.read = self.epoch = 0

    def __deepcopy__(self, _):
        pytest.fail("The dataset was copied")

    def __iter__(self):
        while self.read < 5:
            self.read += 1
            yield 10 * self.epoch + self.read
        self.read = 0

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


def test_with_no_workers_the_users_own_dataset_is_read_and_changed():
    def program(kind):
        loader, seen = kind(dataset := Position(), 2), []
        for dataset.epoch in range(4):
            seen += [epoch(islice(loader, 1 if dataset.epoch == 2 else None)), dataset.read]
        return seen

    assert program(Loader) == program(StatefulDataLoader)


def test_with_no_workers_nothing_is_read_ahead():
    def program(kind):
        seen, numbers = [], count()
        for batch in kind(Samples(lambda index: (index, len(seen)), 900), sampler=(len(seen) for _ in range(900))):
            seen.append(epoch(batch))
        endless = type("Endless", (data.IterableDataset,), {"__iter__": lambda _: numbers})()
        return seen, [epoch(islice(kind(endless), 300)) for _ in range(2)]

    assert program(Loader) == program(StatefulDataLoader)


def test_the_arguments_are_those_of_torchdata_in_their_order():
    from inspect import signature

    theirs = [(p.name, p.kind) for p in signature(StatefulDataLoader.__init__).parameters.values()]
    assert [(p.name, p.kind) for p in signature(Loader.__init__).parameters.values()][: len(theirs)] == theirs


@pytest.mark.parametrize(
    ("dataset", "tensors", "kind"),
    [
        ([np.ones(2)], None, np.ndarray),
        ([torch.ones(2)], None, torch.Tensor),
        (Samples(lambda _: np.ones(2)), None, torch.Tensor),
        ([np.ones(2)], True, torch.Tensor),
        (Samples(lambda _: torch.ones(2)), False, np.ndarray),
    ],
)
@pytest.mark.parametrize("batch_size", [None, 1])
def test_batches_are_tensors_for_a_torch_dataset_or_tensor_items(dataset, tensors, kind, batch_size):
    assert type(next(iter(Loader(dataset, batch_size, tensors=tensors, num_workers=1)))) is kind


@pytest.mark.parametrize("tensors", [False, True])
@pytest.mark.parametrize(
    ("samples", "error"),
    [([np.ones(2), np.ones(3)], RuntimeError), ([[1], [1, 2]], RuntimeError), ([None, None], TypeError)],
)
def test_samples_that_cannot_be_collated_are_the_errors_that_torch_gives(samples, error, tensors):
    with pytest.raises(error, match=r"indices \[0, 1\]"):
        list(Loader(samples, 2, tensors=tensors))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_hugging_face_dataset_runs_indexed(workers):
    import datasets

    dataset = datasets.Dataset.from_dict({"n": list(range(10)), "text": list("abcdefghij")})
    assert epoch(Loader(dataset, 4, num_workers=workers)) == epoch(data.DataLoader(dataset, 4))
