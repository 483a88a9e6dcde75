"""Seeding by position, for work so small that seeding would be a fifth of its cost."""

import random
import sys
from collections.abc import Callable, Generator, Sequence
from typing import Any

from airflow_pipeplugin.workers.seeds import capture_globals, seed_globals

Make = Callable[[Any], Any]

_LONG_RUN = 16


class PositionSeeder:
    """Gives the results of `seed_at(seed, position)` before each call.

    Work that has drawn nothing from `random` or numpy in a long run goes without seeding them. If it does draw after
    all, that one call is made again, seeded, and so is every later one.
    """

    def __init__(self) -> None:
        self._draws: bool | None = None  # None until a long run has been watched

    def map(self, make: Make, keys: Sequence[Any], seed: int, first: int) -> Generator[Any, None, None]:
        long, done = len(keys) >= _LONG_RUN, 0
        if long and self._draws is False:
            done = yield from _until_a_draw(make, keys, seed, first)
            self._draws = done < len(keys)
        watched = self._watch if long and self._draws is None else None
        for position, key in enumerate(keys[done:], first + done):
            seed_at(seed, position)
            yield watched(make, key) if watched and not self._draws else make(key)

    def _watch(self, make: Make, key: Any) -> Any:
        before = _without_torch()
        value = make(key)
        self._draws = before != _without_torch()
        return value


def _until_a_draw(make: Make, keys: Sequence[Any], seed: int, first: int) -> Generator[Any, None, int]:
    """Returns how many values it gave. Torch is seeded all the same, which is cheaper than watching it."""
    untouched, torch = _tripwire(len(keys)), sys.modules.get("torch")
    for done, key in enumerate(keys):
        if torch:
            torch.default_generator.manual_seed(_seed_of(seed, first + done))
        try:
            value = make(key)
        except Exception:
            if untouched():
                raise
            return done
        if not untouched():
            return done
        yield value
    return len(keys)


def seed_at(seed: int, position: int) -> None:
    seed_globals(_seed_of(seed, position))


def _seed_of(seed: int, position: int) -> int:
    return abs(hash((seed, position)))  # the hash of numbers is the same in every process


def _without_torch() -> dict[str, Any]:
    return {**capture_globals(), "torch": None}


def _tripwire(calls: int) -> Callable[[], bool]:
    """A test of whether nothing was drawn or imported since the last test: the next numbers are the expected ones."""
    modules = sys.modules
    numpy, loaded = modules.get("numpy.random"), ("numpy.random" in modules, "torch" in modules)
    draw, draw_numpy = random.random, numpy.random if numpy else float
    seed_globals(0)
    expected = iter([draw() + number for number in (numpy.random(calls).tolist() if numpy else [0.0] * calls)])
    seed_globals(0)
    return lambda: draw() + draw_numpy() == next(expected) and loaded == ("numpy.random" in modules, "torch" in modules)
