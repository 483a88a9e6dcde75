"""The state of each library's global generator, in plain values that can be stored and compared.

These are taken around every batch. Python and numpy make an object of each word of a Mersenne Twister, which takes
longer than a small batch does, so we copy its memory wherever that is found to hold just what the library reports.
"""

import random
import struct
import sys
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

from airflow_pipeplugin.workers import gpus

type State = dict[str, Any]

TWISTER = struct.Struct("<625I")  # its words, and its position among them
_WORDS, _KEY = struct.Struct("<624I"), struct.Struct("<2496sI")  # the words alone; as bytes, with the position
_NORMAL = struct.Struct("<i4xd")  # normals come in pairs: whether the second is waiting, and its value
_RANDOM: Any = vars(random)["_inst"]  # what the module's functions draw from


def get_random() -> State:
    memory = _memory_of_random()
    words = TWISTER.pack(*random.getstate()[1]) if memory is None else memory[4:] + memory[:4]
    return {"words": words, "gauss": _RANDOM.gauss_next}


def set_random(state: State) -> None:
    words = state["words"]
    if (memory := _memory_of_random()) is None:
        random.setstate((random.Random.VERSION, TWISTER.unpack(words), state["gauss"]))
    else:
        memory.raw, _RANDOM.gauss_next = words[-4:] + words[:-4], state["gauss"]


def get_numpy(module: ModuleType) -> State:
    """As numpy reports it, but with no arrays, which do not compare."""
    if memory := _memory_of_numpy(module, bits := module.get_bit_generator()):
        with bits.lock:
            (key, position), (waiting, gauss) = _KEY.unpack(memory[0]), _NORMAL.unpack(memory[1])
        inner = {"key": key, "pos": position}
        return {"bit_generator": "MT19937", "state": inner, "has_gauss": waiting, "gauss": gauss}
    state: State = _with_lists(module.get_state(legacy=False))
    if state["bit_generator"] == "MT19937":
        state["state"]["key"] = _WORDS.pack(*state["state"]["key"])
    return state


def set_numpy(module: ModuleType, state: State | int | list[int]) -> None:
    """To a state, a seed, or the seed that torch would give a worker for this entropy."""
    if not isinstance(state, dict):
        module.seed(state if isinstance(state, int) else module.SeedSequence(state).generate_state(4))
        return
    kind, inner, bits = state["bit_generator"], state["state"], module.get_bit_generator()
    if kind == "MT19937" and (memory := _memory_of_numpy(module, bits)):
        with bits.lock:
            memory[0].raw = _KEY.pack(inner["key"], inner["pos"])
            memory[1].raw = _NORMAL.pack(state["has_gauss"], state["gauss"])
        return
    if bits.state["bit_generator"] != kind:
        module.set_bit_generator(getattr(module, kind)())
    module.set_state(state | {"state": inner | {"key": _WORDS.unpack(inner["key"])}} if kind == "MT19937" else state)


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_lists(member) for name, member in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


def get_torch(torch: ModuleType) -> State:
    cpu = torch.default_generator.get_state()
    return {"cpu": _memory(cpu.numel()).from_address(cpu.data_ptr()).raw, "cuda": gpus.capture(torch)}


def set_torch(torch: ModuleType, state: State | int) -> None:
    """To a state, a seed for the CPU and CUDA, or a `devices_seed` for all kinds of device."""
    if isinstance(state, int):
        torch.default_generator.manual_seed(state)
        gpus.restore(torch, [])
    elif "devices_seed" in state:
        torch.manual_seed(state["devices_seed"])
    else:
        memory, tensor = _reused_tensor(torch, len(state["cpu"]))
        memory.raw = state["cpu"]
        torch.default_generator.set_state(tensor)
        gpus.restore(torch, state["cuda"])


@cache
def _reused_tensor(torch: ModuleType, size: int) -> tuple[Any, Any]:
    """With its memory. Making one takes several times as long as setting the state."""
    memory = _memory(size)()
    return memory, torch.frombuffer(memory, dtype=torch.uint8)


@cache
def _memory_of_random() -> Any:
    *words, position = _RANDOM.getstate()[1]
    return _field(_RANDOM, TWISTER.pack(position, *words), _RANDOM)


@lru_cache(maxsize=1)
def _memory_of_numpy(module: ModuleType, bits: Any) -> tuple[Any, Any] | None:
    """That of the twister, which lasts as long as `bits`, and that of the waiting normal."""
    if (state := bits.state)["bit_generator"] != "MT19937":
        return None
    (sample := module.RandomState(0)).standard_normal()
    twister = _field(bits, TWISTER.pack(*state["state"]["key"], state["state"]["pos"]), bits)
    normal = _field(sample, _NORMAL.pack(*sample.get_state()[3:]), module.get_state.__self__)
    return None if twister is None or normal is None else (twister, normal)


def _field(sample: object, content: bytes, holder: object) -> Any:
    """The holder's memory, at the place where a sample of its type has this content. None if it has not."""
    if sys.implementation.name != "cpython" or type(sample) is not type(holder):
        return None
    offset = _memory(type(sample).__basicsize__).from_address(id(sample)).raw.find(content)
    return _memory(len(content)).from_address(id(holder) + offset) if offset >= 0 else None


@cache
def _memory(size: int) -> Any:
    import ctypes

    return ctypes.c_char * size
