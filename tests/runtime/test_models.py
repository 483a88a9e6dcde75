"""Models, optimizers and other large states. A second copy of one may not fit on its device."""

import gc
import weakref
from contextlib import suppress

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
def alive(monkeypatch):
    """As each large tensor is built from stored bytes, how many of those there are."""
    counts, tensors, empty = [], [], torch.empty_permuted

    def watched(*arguments, **options):
        if (tensor := empty(*arguments, **options)).shape == SHAPE:
            tensors.append(weakref.ref(tensor))
            counts.append(sum(each() is not None for each in tensors))
        return tensor

    monkeypatch.setattr(torch, "empty_permuted", watched)
    return counts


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


def test_a_later_epoch_or_a_retry_holds_no_second_state(tmp_path, fuse, alive):
    expected = training(fuse).run(tmp_path / "calm")["bias"]
    assert max(alive) == 2  # the optimizer's two moments
    fuse.arm((2, 2))
    with pytest.raises(Boom):
        training(fuse).run(tmp_path, "run")
    alive.clear()
    gc.collect()  # what the error held
    assert exact(training(fuse).run(tmp_path, "run")["bias"]) == exact(expected)
    assert max(alive) == 3  # and the weights, while they are loaded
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


def test_a_lazy_layer_takes_its_shape_from_the_commit(tmp_path, fuse):
    def task(ctx):
        model = torch.nn.Sequential(torch.nn.Linear(SHAPE[1], 2048), torch.nn.LazyLinear(2))
        ctx.resume(model=model)
        for record in ctx.feed(numbers(3), workers=0):
            fuse(record["n"])
            output = model(torch.ones(SHAPE[1]))
            ctx.checkpoint()
        return output.detach()

    job = one_task(task, commit_every=3600)
    expected = job.run(tmp_path / "calm")["result"]
    fuse.arm(2)
    assert exact(run_until_done(job, tmp_path)["result"]) == exact(expected)
    assert fuse.seen == [0, 1, 2]


def test_a_model_is_loaded_even_if_a_part_of_it_has_brought_back_all_its_state(tmp_path, fuse):
    def task(ctx):
        model, derived = torch.nn.Sequential(torch.nn.Linear(1, 1)), {}

        def refresh(*_):
            derived["weight"] = model[0].weight.item()

        refresh()
        model.register_load_state_dict_post_hook(refresh)
        state = ctx.resume(part=model[0], model=model, total=0.0)
        for record in ctx.feed(numbers(4), workers=0):
            fuse(record["n"])
            state.total += derived["weight"]
            model[0].weight.data += 1
            refresh()
        return state.total

    expected = one_task(task).run(tmp_path / "calm")["result"]
    fuse.arm(2)
    assert run_until_done(one_task(task), tmp_path)["result"] == expected
    assert fuse.seen == [0, 1, 2, 3]


def test_a_task_that_swallows_a_failed_load_starts_over(tmp_path, fuse):
    def task(ctx):
        state = ctx.resume(best=None, count=0)
        with suppress(TypeError):  # there is no model to load `best` into
            for record in ctx.feed(numbers(4), workers=0):
                fuse(record["n"])
                state.best, state.count = torch.nn.Linear(1, 1), state.count + 1
        return state.count

    fuse.arm(2)
    assert run_until_done(one_task(task), tmp_path)["result"] == 4
    assert fuse.seen == [0, 1, 0, 1, 2, 3]


def test_tensors_may_be_keys_and_members(tmp_path, fuse):
    def task(ctx):
        kept = ctx.keep(members=set(), keys={})
        for record in ctx.feed(numbers(3), workers=0):
            fuse(record["n"])
            kept.members.add(torch.tensor(record["n"]))
            kept.keys[torch.tensor(record["n"])] = 0
        return sorted(map(int, kept.members)), list(map(int, kept.keys))

    fuse.arm(2)
    assert run_until_done(one_task(task, max_epochs=2), tmp_path)["result"] == ([0, 0, 1, 1, 2, 2], [0, 1, 2] * 2)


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
