"""Seeds, and the global generators of `random`, numpy and torch. Neither library is imported for those."""

import random
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import xxhash

from airflow_pipeplugin.workers import generators
from airflow_pipeplugin.workers.imports import after_import

_LOW_WORD = 0xFFFFFFFF

# The seed or state that a library's generator will be given once the user's code imports it.
_promised: dict[str, Any] = {}


def derive(*parts: object) -> int:
    """A seed below 2**62 from numbers and strings, the same in every process."""
    return xxhash.xxh3_64_intdigest(repr(parts).encode()) >> 2


def lasting_generator(seed: int) -> Any:
    """One whose draws numpy promises to keep in later releases, as it does not for `default_rng`."""
    from numpy.random import PCG64, RandomState

    return RandomState(PCG64(seed))


def seed_globals(seed: int, *, devices: bool = False) -> None:
    """Seed all three generators, cheaply enough for every batch. `devices` adds those besides CUDA's, which is slow."""
    random.seed(seed)
    _set("numpy.random", seed & _LOW_WORD)
    _set("torch", {"devices_seed": seed} if devices else seed)


def seed_at(seed: int, position: int) -> None:
    """Seed for one of many small batches."""
    seed_globals(abs(hash((seed, position))))  # the hash of numbers is the same in every process


def seed_worker(base: int, worker_id: int) -> None:
    """Seed a worker or a lane, by the formula of torch's own workers."""
    random.seed(base + worker_id)
    _set("numpy.random", [worker_id, base & _LOW_WORD, base >> 32, 0])
    _set("torch", base + worker_id)


def capture_globals() -> dict[str, Any]:
    """The state of the generators, in plain values that can be stored."""
    state = {"random": generators.get_random()}
    for name, library in _LIBRARIES.items():
        if name in _promised:
            state[name] = _promised[name]
        elif name in sys.modules:
            state[name] = library.get(sys.modules[name])
    return state


def restore_globals(state: dict[str, Any]) -> None:
    generators.set_random(state["random"])
    for name in _LIBRARIES:
        if name in state:
            _set(name, state[name])
        else:
            _promised.pop(name, None)


class OwnGenerators:
    """Inside each `with`, the global generators go on with a sequence of their own. The caller's are put back."""

    def __init__(self, seed: int) -> None:
        callers = capture_globals()
        seed_globals(seed)
        self._own = self._unused = capture_globals()
        restore_globals(callers)
        self.used = False  # whether anything was drawn

    def __enter__(self) -> None:
        self._callers = capture_globals()
        restore_globals(self._own)

    def __exit__(self, *_: object) -> None:
        self._own = capture_globals()
        self.used = self.used or self._own != self._unused
        restore_globals(self._callers)


def _set(name: str, value: Any) -> None:
    if name in _promised:
        _promised[name] = value
    elif name in sys.modules:
        _LIBRARIES[name].set(sys.modules[name], value)
    else:
        _promised[name] = value
        after_import(name, "seed", partial(_keep_promise, name))


def _keep_promise(name: str, _: ModuleType) -> None:
    if name in _promised:
        _set(name, _promised.pop(name))


class _Library(NamedTuple):
    get: Callable[[ModuleType], Any]
    set: Callable[[ModuleType, Any], None]


_LIBRARIES = {
    "numpy.random": _Library(generators.get_numpy, generators.set_numpy),
    "torch": _Library(generators.get_torch, generators.set_torch),
}
