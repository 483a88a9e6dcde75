"""The hash that shows whether a replay gave what was read before."""

from types import SimpleNamespace

import numpy as np
import torch

from airflow_pipeplugin.data.loader.digest import digest


def forms(n):
    leaves = [n, str(n), [0, n], np.full(2, n), np.float32(n), torch.full((2,), n), SimpleNamespace(n=n), {n: 0}]
    for leaf in leaves:
        yield from (leaf, [{"a": 1}, {"a": leaf}], [{"a": leaf, "b": np.zeros(1)}, "text"], {"a": (np.ones(1), leaf)})


def test_a_change_anywhere_in_the_samples_changes_it():
    for one, same, other in zip(forms(1), forms(1), forms(2), strict=True):
        assert digest(one, 0) == digest(same, 0) != digest(other, 0)


def test_the_order_of_the_samples_counts():
    for first, second in zip(forms(1), forms(2), strict=True):
        assert digest([first, second], 0) != digest([second, first], 0)


def test_it_counts_where_one_sample_ends_and_the_next_begins():
    assert digest([{"a": 1, "b": 2}, {"c": 3}], 0) != digest([{"a": 1}, {"b": 2, "c": 3}], 0)


def test_a_tensor_counts_by_its_values_however_it_is_held():
    plain = torch.arange(6.0).reshape(2, 3)
    for same in plain.T.contiguous().T, plain.to_sparse(), plain.clone().requires_grad_(), plain.numpy():
        assert digest(same, 0) == digest(plain, 0)
    learned, wave = plain.clone().requires_grad_(), plain * 1j
    for held in learned[0, ::3], learned[0, 1], learned[:0], learned > 2, wave.conj(), wave.conj().imag:
        assert digest(held, 0) == digest(held.numpy(force=True), 0)
    assert digest(plain.bfloat16(), 0) != digest(plain.bfloat16() + 1, 0)
