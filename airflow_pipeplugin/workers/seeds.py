"""Seeds, and the global generators of `random`, numpy and torch. Neither library is imported for those."""

import random
import struct
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import xxhash

from airflow_pipeplugin.workers import bookmarks
from airflow_pipeplugin.workers.bookmarks import TWISTER, Bookmark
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
    """Seed all three generators, cheaply enough for every batch. `devices` adds torch's accelerators, which is slow."""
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
    state = {"random": bookmarks.state_of_random()}
    for name, library in _LIBRARIES.items():
        if name in _promised:
            state[name] = _promised[name]
        elif name in sys.modules:
            state[name] = library.get(sys.modules[name])
    return state


def restore_globals(state: dict[str, Any]) -> None:
    random.setstate((random.Random.VERSION, TWISTER.unpack(state["random"]["words"]), state["random"]["gauss"]))
    for name in _LIBRARIES:
        if name in state:
            _set(name, state[name])
        else:
            _promised.pop(name, None)


def bookmark_globals() -> Bookmark:
    """A way back to the generators as they are now, in a fraction of the time of a capture."""
    steps: list[Bookmark] = [bookmarks.of_random()]
    for name, library in _LIBRARIES.items():
        if name in _promised:
            steps.append(partial(_set, name, _promised[name]))
        elif name in sys.modules:
            steps.append(library.bookmark(sys.modules[name]))
        else:
            steps.append(partial(_promised.pop, name, None))

    def go_back() -> None:
        for step in steps:
            step()

    return go_back


class OwnGenerators:
    """Inside each `with`, the global generators go on with a sequence of their own. The caller's are put back."""

    def __init__(self, seed: int) -> None:
        self.used = False  # whether anything was drawn
        self.watched = False  # keeps `used` up to date, at the cost of a capture for each `with`
        self._own: Bookmark = partial(seed_globals, seed)
        with self:
            self._unused = capture_globals()

    def __enter__(self) -> None:
        self._callers = bookmark_globals()
        self._own()

    def __exit__(self, *_: object) -> None:
        if self.watched and not self.used:
            self.used = capture_globals() != self._unused
        self._own = bookmark_globals()
        self._callers()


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


def _get_numpy(module: ModuleType) -> dict[str, Any]:
    state: dict[str, Any] = module.get_state(legacy=False)
    if state["bit_generator"] == "MT19937":
        state["state"]["key"] = state["state"]["key"].astype("<u4", copy=False).tobytes()
    return state


def _set_numpy(module: ModuleType, value: int | list[int] | dict[str, Any]) -> None:
    if isinstance(value, int):
        module.seed(value)
    elif isinstance(value, list):
        module.seed(module.SeedSequence(value).generate_state(4))
    elif value["bit_generator"] == "MT19937":
        key = struct.unpack("<624I", value["state"]["key"])
        module.set_state({**value, "state": {**value["state"], "key": key}})
    else:
        module.set_state(value)


def _get_torch(torch: ModuleType) -> dict[str, Any]:
    import ctypes

    states = [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ())]
    cpu, *cuda = (ctypes.string_at(state.data_ptr(), state.numel()) for state in states)
    return {"cpu": cpu, "cuda": cuda}


def _set_torch(torch: ModuleType, value: int | dict[str, Any]) -> None:
    if isinstance(value, int):
        torch.default_generator.manual_seed(value)
    elif "devices_seed" in value:
        torch.manual_seed(value["devices_seed"])
    else:
        cpu, *cuda = (torch.frombuffer(bytearray(data), dtype=torch.uint8) for data in (value["cpu"], *value["cuda"]))
        torch.set_rng_state(cpu)
        torch.cuda.set_rng_state_all(cuda)


class _Library(NamedTuple):
    get: Callable[[ModuleType], Any]
    set: Callable[[ModuleType, Any], None]
    bookmark: Callable[[ModuleType], Bookmark]


_LIBRARIES = {
    "numpy.random": _Library(_get_numpy, _set_numpy, bookmarks.of_numpy),
    "torch": _Library(_get_torch, _set_torch, bookmarks.of_torch),
}
