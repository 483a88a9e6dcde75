import random

import numpy as np
import torch


def noise():
    return random.random(), float(np.random.random()), torch.rand(1).item()


def my_share(length):
    info = torch.utils.data.get_worker_info()
    return range(info.id, length, info.num_workers) if info else range(length)


def plain(batch):
    """A batch as nested lists, which compare with ==."""
    if isinstance(batch, dict):
        return {key: plain(value) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        return [plain(value) for value in batch]
    return batch.tolist() if hasattr(batch, "tolist") else batch


def epoch(loader):
    return [plain(batch) for batch in loader]


class Augmented:
    def __init__(self, length=7):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return index, noise()


class Counting(Augmented):
    """An indexed dataset with a state."""

    def __init__(self):
        super().__init__()
        self.own = random.Random(1)

    def __getitem__(self, index):
        return index, self.own.random(), noise()

    def state_dict(self):
        return {"own": self.own.getstate()}

    def load_state_dict(self, state):
        self.own.setstate(state["own"])


class Sharded(torch.utils.data.IterableDataset):
    def __init__(self, length=7):
        self.length = length

    def __iter__(self):
        for index in my_share(self.length):
            yield index, noise()


class Unsharded(Sharded):
    def __iter__(self):
        return ((index, noise()) for index in range(self.length))


class Stateful(Sharded):
    """It winds itself back at the end, and counts its epochs."""

    def __init__(self):
        super().__init__()
        self.state = {"read": 0, "epochs": 0}

    def __iter__(self):
        for index in my_share(self.length)[self.state["read"] :]:
            self.state["read"] += 1
            yield index, self.state["epochs"], noise()
        self.state.update(read=0, epochs=self.state["epochs"] + 1)

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class StartsWhereTold(Sharded):
    """Every iteration starts at the state that was loaded last."""

    start = read = 0

    def __iter__(self):
        self.read = self.start
        for index in my_share(self.length)[self.start :]:
            self.read += 1
            yield index, noise()

    def state_dict(self):
        return {"read": self.read}

    def load_state_dict(self, state):
        self.start = self.read = state["read"]


class Cursor:
    def __init__(self, indices):
        self.indices, self.read = indices, 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.read == len(self.indices):
            raise StopIteration
        self.read += 1
        return self.indices[self.read - 1], noise()

    def state_dict(self):
        return {"read": self.read}

    def load_state_dict(self, state):
        self.read = state["read"]


class WithCursor(Sharded):
    def __iter__(self):
        return Cursor(my_share(self.length))


class OwnCursor(Cursor):
    def __init__(self):
        super().__init__(())

    def __iter__(self):
        self.indices, self.read = my_share(7), 0
        return self


def shard_by_bounds(worker_id):
    info = torch.utils.data.get_worker_info()
    info.dataset.indices = info.dataset.indices[worker_id :: info.num_workers]


class Bounded(torch.utils.data.IterableDataset):
    indices = range(7)

    def __iter__(self):
        return ((index, noise()) for index in self.indices)
