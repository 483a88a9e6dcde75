import random
import threading
from collections import OrderedDict

import numpy as np
import pytest
import torch

from airflow_pipeplugin import Loader
from airflow_pipeplugin.data.loader.relay import WHOLE_BYTES, Receiver, Sender
from airflow_pipeplugin.state import codec
from airflow_pipeplugin.state.errors import UnstorableError
from tests.data.loader import support


def worker_state(dataset_state):
    return {"worker_id": 0, "dataset_state": dataset_state, "fetcher_state": None}


@pytest.mark.parametrize("padding", [0, WHOLE_BYTES])
def test_values_arrive_as_the_codec_stores_them_and_do_not_change_afterwards(padding):
    values = {
        "plain": [None, True, 2**70, -0.0, "\udc80", b"x", (1,), {2}, frozenset({3}), bytearray(b"y")],
        "others": [OrderedDict(a=1), np.arange(3), np.random.default_rng(0), random.Random(0), range(3)],
        "tensor": torch.ones(2, 3).T,
        "padding": bytes(padding),
    }
    expected = codec.encode(worker_state(values), allow_pickle=True)
    receiver = Receiver(None)
    receiver.apply(Sender().update_to(worker_state(values)))
    values["plain"].clear(), values["others"][1].fill(7), values["tensor"].zero_()
    assert codec.encode(receiver.state(), allow_pickle=True) == expected


def test_a_state_may_grow_large_and_shrink_and_a_large_one_sends_only_its_changes():
    sender, receiver, seen = Sender(), Receiver(worker_state("saved")), []
    assert receiver.state() == worker_state("saved")
    for length in 1, 2, 50_000, 50_001, 3, 4:
        seen[length:], seen[len(seen) :] = [], range(len(seen), length)
        receiver.apply(update := sender.update_to(worker_state(seen)))
        assert receiver.state() == worker_state(list(range(length)))
        assert len(update) < 300 or length == 50_000


def test_a_value_that_cannot_be_sent_is_named_by_its_path():
    with pytest.raises(UnstorableError, match=r"\['dataset_state'\]\['lock'\] is of type _thread.lock"):
        Sender().update_to(worker_state({"lock": threading.Lock()}))


class Growing(support.Stateful):
    def state_dict(self):
        return self.state | {"padding": bytes(self.state["read"] * WHOLE_BYTES // 2)}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_resumes_on_either_side_of_its_state_growing_large(workers):
    loader = Loader(Growing(), seed=1, num_workers=workers)
    batches, states = zip(*[(support.plain(batch), loader.state_dict()) for batch in loader], strict=True)
    for done, state in enumerate(states, 1):
        resumed = Loader(Growing(), num_workers=workers)
        resumed.load_state_dict(state)
        assert support.epoch(resumed) == list(batches[done:])
