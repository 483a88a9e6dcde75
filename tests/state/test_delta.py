import pickle
import random
import struct
from collections import Counter, OrderedDict, deque
from copy import deepcopy
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from airflow_pipeplugin.state import IncrementalState, IncrementalWorkerState
from airflow_pipeplugin.state.errors import DeltaOrderError, UnstorableError
from tests.support.equality import exact

NAN = float("nan")


class Link:
    """A sender and a receiver, with a pickle between them."""

    def __init__(self, initial):
        self.sender, self.receiver = IncrementalState(initial), IncrementalState(initial)

    def send(self, state):
        delta = self.sender.generate_delta(state)
        self.receiver.apply_delta(pickle.loads(pickle.dumps(delta)))
        assert exact(self.receiver.get_state()) == exact(state)
        return delta


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((1, True), (1, 1.0), (0.0, -0.0), ("a", np.str_("a")), ([1], (1,)), ({1}, frozenset({1})), (1, NAN)),
        *(({1}, {True}), ({1: 0}, {1.0: 0}), ((1,), (True,)), ({(1,)}, {(1.0,)}), ({NAN, 1}, {1})),
        *(({NAN: 1}, {NAN: 2}), ({1: 1}, {1: 1, NAN: 2}), (1, {"a": 1}), ({"a": 1}, {}), ({"a": 1}, None)),
        *(({"a": 1, "b": 2}, {"b": 2, "a": 1}), ({"b": 1}, {"a": 0, "b": 1}), ({"a": 1}, OrderedDict(a=1))),
        *((np.zeros(2, "i4"), np.zeros(2, "f4")), (np.zeros((2, 3)), np.zeros((3, 2))), (np.ones(9), np.ones(0))),
        (datetime(2024, 1, 1, 0, tzinfo=UTC), datetime(2024, 1, 1, 1, tzinfo=timezone(timedelta(hours=1)))),
    ],
)
def test_a_change_is_seen_even_between_values_that_compare_equal(old, new):
    for wrap in (lambda value: value, lambda value: {"a": [*range(300), value]}):
        link = Link(wrap(old))
        assert link.send(wrap(new))
        assert link.send(wrap(old))


def test_one_turning_true_is_seen_among_many():
    state = {"set": set(range(5000)), "keys": dict.fromkeys(range(5000)), "values": [1] * 5000}
    link = Link(state)
    state["set"].remove(1)
    state["set"].add(True)
    state["keys"][True] = state["keys"].pop(1)
    state["values"][4000] = True
    assert len(link.send(state)) < 400


@pytest.mark.parametrize(("old", "new"), [(1, True), (0.0, -0.0), ([], ()), (1.0, np.float64(1)), ({}, Counter())])
def test_a_change_inside_one_of_many_records_is_seen(old, new):
    records = [{"a": [old]} for _ in range(300)]
    link = Link(records)
    records[200]["a"][0] = new
    assert link.send(records)
    assert not link.send(deepcopy(records))


def test_an_equal_state_gives_an_empty_delta():
    def build():
        floats = [index / 7 for index in range(500)]
        return {"a": float("nan"), "b": np.full(3, NAN), "c": {f"k{x}": x for x in floats}, "d": (set(floats), floats)}

    assert not Link(build()).send(build())


def test_changes_in_place_are_seen_at_any_depth():
    state = {"a": ([{"b": np.zeros(2)}], {1}), "rng": random.Random(0), "own": deque([1])}
    link = Link(state)
    for change in (
        lambda: state["a"][0][0]["b"].fill(1),
        lambda: state["a"][1].add(2),
        state["rng"].random,
        state["own"].pop,
    ):
        change()
        assert link.send(state)
        assert not link.send(state)


def test_deeply_nested_state_is_followed():
    state = inner = {}
    for _ in range(256):
        inner["a"] = inner = {"c": b""}
    sender = IncrementalState(state)
    inner["b"] = 1
    assert sender.generate_delta(state)
    assert sender.get_state() == state


def test_what_get_state_returned_never_changes():
    state = {"list": [1], "array": np.zeros(2)}
    link = Link(state)
    kept, expected = [link.sender.get_state(), link.receiver.get_state()], exact(state)
    state["list"].append(2)
    state["array"] += 1
    link.receiver.get_state()["list"].clear()
    link.send(state)
    assert [exact(copy) for copy in kept] == [expected, expected]


def test_a_delta_does_not_change_with_the_state():
    state = np.zeros(5000)
    link = Link(state)
    state += 1
    delta = link.sender.generate_delta(state)
    state += 1
    link.receiver.apply_delta(delta)
    assert (link.receiver.get_state() == 1).all()


def test_a_missing_repeated_or_late_delta_is_refused():
    link = Link([])
    first, empty, second = (link.sender.generate_delta(state) for state in ([1], [1], [1, 2]))
    for delta in (second, empty):
        with pytest.raises(DeltaOrderError, match="missing"):
            link.receiver.apply_delta(delta)
    link.receiver.apply_delta(first)
    link.receiver.apply_delta(second)
    for delta in (first, second):
        with pytest.raises(DeltaOrderError, match="repeated"):
            link.receiver.apply_delta(delta)
    assert link.receiver.get_state() == [1, 2]


def test_a_delta_from_another_sender_is_refused():
    link, other = Link([]), Link([])
    link.send([1])
    other.send([7, 8])
    with pytest.raises(DeltaOrderError, match="one sender"):
        link.receiver.apply_delta(other.sender.generate_delta([7, 8, 9]))
    with pytest.raises(TypeError, match="what generate_delta returned"):
        link.receiver.apply_delta({"a": 1})
    assert link.receiver.get_state() == [1]


def test_a_copy_of_a_sender_does_not_trust_the_addresses_of_the_original():
    def floats(start):
        return [start + index / 2 for index in range(1000)]

    state = floats(0)
    sender = IncrementalState(state)
    sender.generate_delta(state)
    copy = pickle.loads(pickle.dumps(sender))
    assert struct.pack("P", id(state[0])) not in pickle.dumps(sender)
    assert copy.generate_delta(floats(1))
    assert copy.get_state() == floats(1)


def test_the_receiver_can_become_the_sender():
    link = Link({"a": [1]})
    link.send({"a": [1, 2]})
    link.sender, link.receiver = link.receiver, link.sender
    assert not link.send({"a": [1, 2]})
    assert link.send({"a": [1]})


def test_a_refused_state_is_named_and_spoils_nothing():
    state = {"a": [1], "b": np.zeros(2)}
    link = Link(state)
    state["b"] += 1
    state["a"].append(lambda: 1)
    with pytest.raises(UnstorableError, match=r"state\['a'\]\[1\]"):
        link.sender.generate_delta(state)
    state["a"].pop()
    assert link.send(state)


def numbers():
    return [index * 1000 for index in range(20_000)]


def slide(items):
    items.append(deepcopy(items.pop(0)))


SMALL_CHANGES = {
    "append to a list": (numbers, lambda items: items.extend([1, 2])),
    "insert and delete": (numbers, lambda items: (items.insert(5000, 1), items.pop(15_000))),
    "drop most of a list": (numbers, lambda items: items.__delitem__(slice(0, 15_000))),
    "replace among repeats": (lambda: [0] * 20_000, lambda items: items.__setitem__(slice(9, None, 5000), [1] * 4)),
    "slide a window": (numbers, slide),
    "slide a window of arrays": (lambda: [np.full(50, index) for index in range(200)], slide),
    "append to large bytes": (lambda: [bytes(50_000)] * 3, lambda items: items.append(b"tail")),
    "edit one of many records": (lambda: [{"n": n} for n in range(2000)], lambda items: items[9].update(n=0)),
    "add to and take from a set": (lambda: set(numbers()), lambda members: members.__ixor__({1, 2, 5000})),
    "rebuild a set's table": (
        lambda: set(numbers()),
        lambda s: (s.update(range(-99_999, 0)), s.__isub__({*range(-99_999, -1)})),
    ),
    "edit a dict": (lambda: dict.fromkeys(numbers(), 0), lambda d: (d.pop(7000), d.update({1: 1, 9000: 2}))),
    "count": (lambda: Counter(numbers()), lambda counts: counts.update([0, 1])),
    "move a key": (lambda: OrderedDict.fromkeys(numbers()), lambda d: d.move_to_end(3000)),
    "touch an array": (lambda: np.zeros((1000, 1000)), lambda array: array.__setitem__((500, 5), 1)),
    "touch an array by columns": (lambda: np.zeros((999, 999), order="F"), lambda array: array[:99, 0].fill(1)),
    "grow a buffer": (lambda: bytearray(200_000), lambda data: data.extend(b"tail")),
}


@pytest.mark.parametrize(("build", "change"), SMALL_CHANGES.values(), ids=SMALL_CHANGES)
def test_a_delta_is_about_as_large_as_the_change(build, change):
    state = {"big": build()}
    link = Link(state)
    change(state["big"])
    assert 0 < len(link.send(state)) < 1500


def test_many_scattered_changes_are_sent_alone():
    state = dict.fromkeys(numbers(), "a value of some length")
    link = Link(state)
    for key in random.Random(0).sample(list(state), 1000):
        del state[key]
    assert len(link.send(state)) < 6000


def test_a_copy_with_a_longer_tail_costs_only_the_tail():
    link = Link({"list": numbers(), "tuple": tuple(numbers()), "array": np.arange(20_000)})
    assert len(link.send({"list": [*numbers(), 1], "tuple": (*numbers(), 1), "array": np.arange(20_001)})) < 1500


class TestWorkerState:
    def test_it_starts_with_every_field_none(self):
        empty = {"worker_id": None, "dataset_state": None, "fetcher_state": None}
        assert IncrementalWorkerState(None).get_state() == empty

    def test_the_parent_follows_only_the_deltas_that_it_applies(self):
        fetching = {"fetcher_ended": False, "dataset_iter_state": {"i": 1}}
        states = [
            {"worker_id": 2, "dataset_state": {"seen": [1]}, "fetcher_state": fetching},
            {"worker_id": 2, "dataset_state": None, "fetcher_state": fetching | {"fetcher_ended": True}},
            {"worker_id": 2, "dataset_state": 5, "fetcher_state": None},
        ]
        worker, parent = IncrementalWorkerState(None), IncrementalWorkerState(None)
        prefetched = [worker.generate_delta(state) for state in states]
        for delta, state in zip(prefetched, states, strict=True):
            parent.apply_delta(delta)
            assert parent.get_state() == state

    def test_an_unknown_field_is_named(self):
        with pytest.raises(ValueError, match="no field 'ended'"):
            IncrementalWorkerState({"worker_id": 0, "fetcher_state": {"ended": True}})
