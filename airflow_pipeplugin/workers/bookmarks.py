"""Ways back to where a library's global generator is now. They cannot be stored, but are cheap enough for a batch."""

import struct
from collections.abc import Callable
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

Bookmark = Callable[[], object]

TWISTER = struct.Struct("<625I")  # a Mersenne Twister's words, and its position among them


def of_numpy(module: ModuleType) -> Bookmark:
    """numpy copies a twister word by word, which takes as long as making a small batch. We copy its memory."""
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


@lru_cache(maxsize=1)
def _twister_of(bits: Any) -> Any:
    """Its memory, which lasts as long as `bits`. None for any other kind of generator, or any other layout."""
    import ctypes

    if (state := bits.state)["bit_generator"] != "MT19937":
        return None
    memory = (ctypes.c_char * TWISTER.size).from_address(bits.ctypes.state_address)
    return memory if memory.raw == TWISTER.pack(*state["state"]["key"], state["state"]["pos"]) else None
