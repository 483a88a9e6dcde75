"""Random nested states, changed in place, and followed by deltas, the codec and a journal at once."""

import random
from collections import Counter, OrderedDict
from copy import deepcopy

import numpy as np
import pytest

from airflow_pipeplugin.state import IncrementalState, Journal, codec
from airflow_pipeplugin.state.codec import decode, encode
from airflow_pipeplugin.state.deltas import addresses, blocks, lineup, matching, shadows
from tests.support.equality import exact

LOOKALIKES = [0, 1, True, False, 1.0, 0.0, -0.0, None, "", "1", b"1", (1,), (True,), 2**70, np.int64(1)]


def atom(rng):
    match rng.randrange(40):
        case 0:
            return float("nan")
        case choice if choice < 15:
            return LOOKALIKES[choice]
    return rng.choice([rng.randrange(5000), f"k{rng.randrange(500)}", rng.random()])


def key(rng):
    value = atom(rng)
    return value if value == value or rng.random() < 0.05 else 7


def build(rng, depth):
    size = rng.choice([0, 1, 3, 5, 40, 300] if depth < 2 else [0, 1, 3])
    nested = rng.choice([0, 2 / (size + 1)]) if depth < 3 else 0
    values = [build(rng, depth + 1) if rng.random() < nested else atom(rng) for _ in range(size)]
    match rng.randrange(10):
        case 9:
            return [{"n": index, "seen": [rng.choice(LOOKALIKES[:10])]} for index in range(min(size, 40))]
        case 0 | 1:
            return rng.choice([list, list, tuple])(values)
        case 2 | 3 | 4:
            return rng.choice([dict, dict, OrderedDict, Counter])({key(rng): value for value in values})
        case 5:
            return rng.choice([set, set, frozenset])(key(rng) for _ in values)
        case 6:
            return np.zeros((size, 3), rng.choice(["f4", "i4", "u1"]), rng.choice("CF"))
        case 7:
            return [rng.randrange(2) for _ in values]
    return bytearray(size)


def containers(value):
    if isinstance(value, dict | list | set | np.ndarray | bytearray):
        yield value
    if isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            yield from containers(child)


def replacement(rng, old):
    return rng.choice([atom, atom, lambda _: deepcopy(old), lambda _: decode(encode(old)), lambda _: build(rng, 1)])(
        rng
    )


def mutate(rng, target):
    at, count = rng.randrange(len(target) or 1), rng.choice([1, 1, 2, 30])
    action = rng.randrange(5) if len(target) else 0
    match target, action:
        case list(), 0:
            target[at:at] = [replacement(rng, 1) for _ in range(min(count, 3))]
        case list() | bytearray(), 1:
            del target[at : at + count]
        case list(), 2:
            target.insert(rng.randrange(len(target)), target.pop(at))
        case list(), _:
            target[at] = replacement(rng, target[at])
        case dict(), 0:
            for _ in range(count):
                target[key(rng)] = atom(rng)
        case dict(), 1:
            for name in list(target)[at : at + count]:
                del target[name]
        case dict(), 2:
            name = list(target)[at]
            target[name] = target.pop(name)
        case dict(), _:
            name = list(target)[at]
            target[name] = replacement(rng, target[name])
        case set(), 0 | 1 | 2:
            for member in [key(rng) for _ in range(count)]:
                target.discard(member)
                target.add(member)
        case set(), _:
            target.difference_update(sorted(target, key=repr)[at : at + count])
        case bytearray(), _:
            target[at : at + 1] = rng.randbytes(count)
        case _:
            target[at : at + count] += 1


@pytest.mark.parametrize("seed", range(40))
def test_deltas_codec_and_journal_follow_a_state_that_changes_in_place(seed, tmp_path, monkeypatch):
    if seed % 2:  # small blocks put many borders inside small states
        for module, name, size in [
            (blocks, "BLOCK", 64),
            (blocks, "GRAIN", 16),
            (lineup, "BLOCK", 8),
            (lineup, "ANCHOR", 2),
            (matching, "BLOCK", 8),
            (shadows, "TINY", 0),
        ]:
            monkeypatch.setattr(module, name, size)
    if seed % 5 == 0:
        for module in (lineup, addresses):
            monkeypatch.setattr(module, "addresses_of", addresses.by_asking)
    rng = random.Random(seed)
    state = {index: build(rng, 0) for index in range(4)}
    sender, receiver, journal = IncrementalState(state), IncrementalState(state), Journal(tmp_path)
    retried, handed_out = Journal(tmp_path / "retried"), []
    for step in range(25):
        for target in rng.choices(list(containers(state)), k=rng.choice([0, 1, 3, 10])):
            mutate(rng, target)
        expected = exact(deepcopy(state))
        receiver.apply_delta(sender.generate_delta(state))
        journal.commit(state)
        retried.commit(state)
        handed_out.append((receiver.get_state(), expected))
        if step % 6 == 0:
            assert exact(decode(encode(state))) == exact(Journal.read(tmp_path)) == expected
        if step % 10 == 5:
            retried = Journal(tmp_path / "retried", unbuilt=True)
            assert exact(codec.copy(retried.restore())) == expected
    assert all(exact(copy) == expected for copy, expected in handed_out)
