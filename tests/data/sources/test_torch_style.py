import itertools
import multiprocessing
import random
import re
from contextlib import closing

import numpy as np
import pytest
import torch

from airflow_pipeplugin import from_dataset
from airflow_pipeplugin.data.stream import InputChangedError, Setting
from tests.support.pipes import feed, numbered, numbers, setting_in, write


class Augmented(torch.utils.data.Dataset):
    def __len__(self):
        return 300

    def __getitem__(self, index):
        return {"n": index, "noise": random.random() + torch.rand(1).item()}


class Streamed(torch.utils.data.IterableDataset):
    def __init__(self, values):
        self.values = values

    def __iter__(self):
        assert torch.utils.data.get_worker_info() is None
        return ({"n": value, "noise": random.random()} for value in self.values)


@pytest.mark.parametrize("dataset", [Augmented(), Streamed(range(300))], ids=["indexed", "iterable"])
def test_each_sample_comes_once_whatever_the_workers_and_interruptions(dataset):
    pipe = from_dataset(dataset).map(dict)
    records = feed(pipe)
    assert numbers(records) == list(range(300))
    assert feed(pipe, stops=[1, 150, 148, 1], workers=[2, 0, 1]) == records


def test_an_iterable_dataset_is_fed_by_way_of_workers_only_if_there_is_a_function_to_call():
    pipe = from_dataset(Streamed(range(300)))
    assert feed(pipe.batch(7), stops=[1, 20], workers=[2]) == feed(pipe.map(dict).batch(7), workers=[2])
    for fed, workers in (pipe.batch(7), 0), (pipe.map(dict), 2):
        with closing(fed.open(Setting(workers=2), None)) as stream:
            next(stream)
            assert len(multiprocessing.active_children()) == workers


@pytest.mark.parametrize("dataset", [[], Streamed([])], ids=["indexed", "iterable"])
def test_an_empty_dataset_gives_nothing(dataset):
    assert list(from_dataset(dataset)) == list(from_dataset(dataset).shuffle()) == []


class Patchy(torch.utils.data.Dataset):
    def __init__(self, error=KeyError):
        self.error = error

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        if index in (5, 6, 999):
            raise self.error("label")
        return {"n": index}


@pytest.mark.parametrize("dataset", [Patchy(), torch.utils.data.Subset(Patchy(), range(1000))], ids=["one", "many"])
@pytest.mark.parametrize("route", [lambda pipe: pipe, lambda pipe: pipe.shuffle()], ids=["plain", "shuffled"])
def test_a_sample_that_cannot_be_fetched_is_an_error_with_its_index_or_is_skipped(tmp_path, dataset, route):
    pipe = route(from_dataset(dataset))
    with pytest.raises(KeyError) as caught:
        feed(pipe, workers=[2])
    assert re.search(r"ind(ex|ices) \[?(5|6|999)\b", str(caught.value))
    written = write(pipe.skip_errors(3).write_jsonl(), setting_in(tmp_path), stops=[2], workers=[2, 0])
    assert sorted(numbers(written)) == [n for n in range(999) if n not in (5, 6)]
    assert sorted(bad.record for bad in written.rejected) == ["index 5", "index 6", "index 999"]


class SortingLazily(Patchy):
    def __getitems__(self, indices):
        indices.sort()
        return map(self.__getitem__, indices)


def test_a_bulk_fetch_may_sort_its_indices_and_give_an_iterator(tmp_path):
    written = write(from_dataset(SortingLazily()).shuffle().skip_errors(3).write_jsonl(), setting_in(tmp_path))
    assert sorted(numbers(written)) == [n for n in range(999) if n not in (5, 6)]
    assert sorted(bad.line for bad in written.rejected) == [6, 7, 1000]


def test_trouble_outside_a_sample_is_never_skipped():
    with pytest.raises(ConnectionError, match="index 5"):
        list(from_dataset(Patchy(ConnectionError)).skip_errors(3))


def test_a_sample_that_raises_stop_iteration_does_not_end_the_pipe_quietly():
    with pytest.raises(RuntimeError, match=r"StopIteration.*index 5"):
        list(from_dataset(Patchy(StopIteration)))


def test_a_shuffle_of_a_vast_dataset_starts_and_resumes():
    pipe = from_dataset(range(10**11)).shuffle().map(lambda n: {"n": n}).take(600)
    records = feed(pipe, stops=[300], workers=[2, 0])
    assert records == feed(pipe)
    assert len(set(numbers(records))) == 600


def test_an_iterable_dataset_that_fails_names_the_sample():
    with pytest.raises(ZeroDivisionError, match="sample 701 of from_dataset"):
        list(from_dataset(Streamed(1 // (700 - n) for n in range(900))))


def test_an_endless_dataset_can_be_cut_short():
    assert numbers(from_dataset(Streamed(itertools.count())).take(5)) == list(range(5))


def test_samples_that_are_tuples_can_be_mapped_to_records():
    pipe = from_dataset(torch.utils.data.TensorDataset(torch.arange(3))).map(lambda sample: {"n": int(sample[0])})
    assert list(pipe) == numbered(3)


def test_a_function_that_changes_a_record_does_not_change_the_dataset():
    def double(record):
        record["x"] *= 2
        return record

    samples = [{"x": np.ones(1)}, {"x": torch.ones(1)}]
    assert feed(from_dataset(samples).map(double)) == [{"x": [2]}] * 2
    assert [sample["x"].item() for sample in samples] == [1, 1]


@pytest.mark.parametrize(
    ("before", "after"),
    [(numbered(20), numbered(21)), (Streamed(range(20)), Streamed(range(1, 21))), (Streamed(range(20)), Streamed([0]))],
    ids=["length", "content", "cut short"],
)
def test_a_dataset_that_changed_is_not_mixed_with_old_progress(before, after):
    stream = from_dataset(before).open(Setting(workers=0))
    assert numbers(next(stream) for _ in range(9)) == list(range(9))
    with pytest.raises(InputChangedError):
        next(from_dataset(after).open(Setting(workers=0), stream.state()))
    stream.close()
