import pickle

import pytest
import torch

from airflow_pipeplugin.state import IncrementalState, Journal
from airflow_pipeplugin.state.codec import copy, decode, encode
from airflow_pipeplugin.state.errors import UnstorableError
from tests.support.equality import exact

GRID = torch.arange(24.0).reshape(1, 2, 3, 4)
DTYPES = [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.complex64, torch.bool, torch.int64]


@pytest.mark.parametrize(
    "tensor",
    [
        *(GRID.to(dtype) for dtype in DTYPES),
        *(torch.tensor(1.5), torch.zeros(0, 3), GRID[0, :, ::2, 1], GRID[0, 1], torch.ones(1).expand(3, 2)),
        *(GRID.clone().requires_grad_(), torch.nn.Parameter(GRID), torch.eye(3).to_sparse()),
        torch.nn.Parameter(torch.eye(3).to_sparse()),
    ],
)
def test_a_tensor_round_trips_bit_for_bit(tensor):
    assert exact(decode(encode(tensor))) == exact(tensor)
    assert exact(copy(decode(encode(tensor), unbuilt=True))) == exact(tensor)


def test_a_tensor_keeps_its_memory_format():
    for tensor in (GRID.contiguous(memory_format=torch.channels_last), GRID[0, 0].T):
        loaded = decode(encode(tensor))
        assert loaded.equal(tensor)
        assert loaded.stride() == tensor.stride()


def test_storing_a_tensor_leaves_it_resizable():
    tensor = torch.zeros(2)
    encode(tensor)
    assert tensor.resize_(1000).shape == (1000,)


def test_a_tensor_without_data_is_refused_with_its_path():
    with pytest.raises(UnstorableError, match=r"value\['w'\] is a tensor that"):
        encode({"w": torch.empty(2, device="meta")})


def test_a_generator_carries_on_where_it_was():
    generator = torch.Generator().manual_seed(1)
    torch.rand(1, generator=generator)
    assert torch.rand(3, generator=decode(encode(generator))).equal(torch.rand(3, generator=generator))


def test_a_delta_holds_only_the_touched_blocks_of_a_tensor():
    table = torch.zeros(10_000, 64, dtype=torch.bfloat16)
    sender, receiver = IncrementalState(table), IncrementalState(table)
    table[7] += 1
    delta = sender.generate_delta(table)
    receiver.apply_delta(delta)
    assert len(delta) < 2_000
    assert exact(receiver.get_state()) == exact(table)
    assert not sender.generate_delta(table.clone())


def training(dtype):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 1)).to(dtype)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    return model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])


def train(parts, steps, dtype):
    model, optimizer, scheduler = parts
    for step in steps:
        optimizer.zero_grad()
        model(torch.randn(6, 4, generator=torch.Generator().manual_seed(step)).to(dtype)).square().mean().backward()
        optimizer.step()
        scheduler.step()
        yield [part.state_dict() for part in parts]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_with_its_optimizer_and_scheduler_resumes_bit_for_bit_without_pickle(dtype, tmp_path, monkeypatch):
    *_, undisturbed = train(training(dtype), range(8), dtype)
    first, second = training(dtype), training(dtype)
    for name in ("dumps", "loads"):
        monkeypatch.setattr(pickle, name, lambda *_, **__: pytest.fail("pickle was used"))
    with Journal(tmp_path) as journal:
        for state in train(first, range(4), dtype):
            journal.commit(state)
    restored = Journal.read(tmp_path)
    assert restored[0]._metadata == state[0]._metadata
    for part, saved in zip(second, restored, strict=True):
        part.load_state_dict(saved)
    *_, resumed = train(second, range(4, 8), dtype)
    assert exact(resumed) == exact(undisturbed)
