"""A large state is loaded no more often than it must be, since a second copy may not fit on the device."""

import gc

import numpy as np
import psutil
import pytest
import torch

from airflow_pipeplugin import Job, Loader
from airflow_pipeplugin.runtime.workspace import RedoError
from tests.support.equality import exact
from tests.support.jobs import Boom, numbers, one_task, run_until_done

SHAPE = (512, 1024)


@pytest.fixture
def built(monkeypatch):
    """The shapes of the tensors that were built from stored bytes."""
    shapes, empty = [], torch.empty_permuted
    monkeypatch.setattr(torch, "empty_permuted", lambda shape, *a, **k: shapes.append(shape) or empty(shape, *a, **k))
    return shapes


def training(fuse, before_the_loop=lambda model, optimizer: None):
    job = Job("training", max_epochs=2, commit_every=0)

    @job.epoch.task(version="1")
    def bias(ctx):
        model = torch.nn.Linear(*reversed(SHAPE))
        optimizer = torch.optim.Adam(model.parameters())
        ctx.keep(model=model, optimizer=optimizer)
        before_the_loop(model, optimizer)
        for record in ctx.feed(numbers(3), workers=0):
            fuse((ctx.epoch, record["n"]))
            step(model, optimizer)
        return model.bias.detach()

    return job


def step(model, optimizer):
    model(torch.randn(SHAPE[1])).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def test_a_later_epoch_or_a_retry_builds_each_tensor_once(tmp_path, fuse, built):
    expected = training(fuse).run(tmp_path / "calm")["bias"]
    assert built.count(list(SHAPE)) == 3
    fuse.arm((2, 2))
    with pytest.raises(Boom):
        training(fuse).run(tmp_path, "run")
    built.clear()
    gc.collect()  # what the error held
    assert exact(training(fuse).run(tmp_path, "run")["bias"]) == exact(expected)
    assert built.count(list(SHAPE)) == 3
    assert not [each.path for each in psutil.Process().memory_maps() if str(tmp_path) in each.path]


@pytest.mark.parametrize(
    "change",
    [
        step,
        lambda model, _: model(torch.ones(SHAPE[1])).sum().backward(),
        lambda _, optimizer: optimizer.param_groups[0].update(lr=optimizer.param_groups[0]["lr"] * 2),
    ],
    ids=["weights", "gradients", "settings"],
)
def test_a_model_that_is_changed_before_the_loop_is_loaded_again(tmp_path, fuse, change):
    expected = training(fuse, change).run(tmp_path / "calm")["bias"]
    fuse.arm((1, 1), (2, 2))
    assert exact(run_until_done(training(fuse, change), tmp_path)["bias"]) == exact(expected)
    assert len(fuse.seen) == 6


class Walk:
    def __init__(self):
        self.place = np.zeros(1000)

    def __iter__(self):
        while self.place[0] < 5:
            self.place += 1
            yield self.place.sum()

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


def test_a_dataset_gets_the_arrays_of_its_state_back(tmp_path, fuse):
    def task(ctx):
        state = ctx.resume(sums=[])
        for total in ctx.feed(Loader(Walk(), batch_size=None, collate_fn=float)):
            fuse(total)
            state.sums.append(total)
        return state.sums

    fuse.arm(3000)
    assert run_until_done(one_task(task), tmp_path)["result"] == fuse.seen == [1000, 2000, 3000, 4000, 5000]


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-1] + b"\xff"])
def test_damage_to_a_large_blob_is_found(tmp_path, damage):
    run = one_task(lambda: np.zeros(SHAPE)).run(tmp_path)
    (path,) = tmp_path.rglob("blobs/*/result")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(RedoError, match="damaged"):
        run["result"]
