from itertools import product

import pytest

from airflow_pipeplugin.state.deltas import addresses


@pytest.mark.parametrize("length", [0, 1, 2, 20, 21, 100_000])
def test_the_quick_way_gives_what_id_gives(length):
    items = tuple(str(number) for number in range(length))
    hash(items)  # a tuple keeps its hash beside its items
    for start, stop in [(0, length), (1, 3), (length - 1, length + 5), (length + 1, length + 9), (2, 1), (-(10**6), 1)]:
        assert addresses.by_copying(items, start, stop) == addresses.by_asking(items, start, stop)


def test_this_python_takes_the_quick_way():
    assert addresses.addresses_of is addresses.by_copying


@pytest.mark.parametrize("way", [addresses.by_copying, addresses.by_asking])
def test_stretches_are_the_same_if_they_hold_the_same_objects(way, monkeypatch):
    monkeypatch.setattr(addresses, "addresses_of", way)
    old, new = (1, None, 1, None), (None, 1, None, True, None)
    for i, j, count in product(range(7), repeat=3):
        expected = list(map(id, old[i : i + count])) == list(map(id, new[j : j + count]))
        assert addresses.are_same(old, i, new, j, count) == expected
