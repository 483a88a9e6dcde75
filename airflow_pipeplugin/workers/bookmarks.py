"""Quick copies of the global generators. A bookmark leads back to where one is now, and cannot be stored."""

import random
import struct
import sys
from collections.abc import Callable
from functools import cache, lru_cache, partial
from types import ModuleType
from typing import Any

Bookmark = Callable[[], object]

TWISTER = struct.Struct("<625I")  # a Mersenne Twister's words, and its position among them
_RANDOM: Any = vars(random)["_inst"]  # what the module's functions draw from


def of_random() -> Bookmark:
    """Python makes an object of each of its twister's words, which takes as long as making a small batch."""
    if (memory := _twister_of_random()) is None:
        return partial(random.setstate, random.getstate())
    words, waiting = memory.raw, _RANDOM.gauss_next

    def go_back() -> None:
        memory.raw, _RANDOM.gauss_next = words, waiting

    return go_back


def state_of_random() -> dict[str, Any]:
    """In plain values, which can be stored."""
    memory = _twister_of_random()
    words = TWISTER.pack(*random.getstate()[1]) if memory is None else memory[4:] + memory[:4]
    return {"words": words, "gauss": _RANDOM.gauss_next}


def of_numpy(module: ModuleType) -> Bookmark:
    """numpy is as slow to copy a twister, so here too we copy its memory."""
    bits = module.get_bit_generator()
    if (memory := _twister_of(bits)) is None:
        return partial(module.set_state, module.get_state(legacy=False))
    # Normals come in pairs, and the second waits outside the twister. Only a draw shows whether one is waiting.
    words, normal = memory.raw, module.standard_normal()
    waiting = memory.raw == words

    def go_back() -> None:
        with bits.lock:
            module.set_bit_generator(bits)  # this drops a waiting normal
            memory.raw = words
        if waiting:
            module.set_state(module.get_state(legacy=False) | {"has_gauss": 1, "gauss": normal})

    go_back()
    return go_back


def of_torch(torch: ModuleType) -> Bookmark:
    cpu, cuda = torch.get_rng_state(), torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ()

    def go_back() -> None:
        torch.set_rng_state(cpu)
        torch.cuda.set_rng_state_all(cuda)

    return go_back


@cache
def _twister_of_random() -> Any:
    """Its memory, if that is seen to follow the object's header: the position, and then the words."""
    import ctypes

    header = object.__basicsize__
    if sys.implementation.name != "cpython" or random.Random.__basicsize__ < header + TWISTER.size:
        return None
    memory = (ctypes.c_char * TWISTER.size).from_address(id(_RANDOM) + header)
    *words, position = _RANDOM.getstate()[1]
    return memory if memory.raw == TWISTER.pack(position, *words) else None


@lru_cache(maxsize=1)
def _twister_of(bits: Any) -> Any:
    """Its memory, which lasts as long as `bits`. None for any other kind of generator, or any other layout."""
    import ctypes

    if (state := bits.state)["bit_generator"] != "MT19937":
        return None
    memory = (ctypes.c_char * TWISTER.size).from_address(bits.ctypes.state_address)
    return memory if memory.raw == TWISTER.pack(*state["state"]["key"], state["state"]["pos"]) else None
