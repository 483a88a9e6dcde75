"""The generators of torch's CUDA devices. CUDA is never started for them, since no forked worker could then use it.

Until it starts, torch keeps a call that will seed them. We read that call, and replace it with one of our own.
"""

import struct
from functools import partial
from types import ModuleType

# Each device's seed and offset. The last stands for all further ones, and none for an unused seed that is the CPU's.
type State = list[bytes]

_PLACE = struct.Struct("<2Q")


def capture(torch: ModuleType) -> State:
    if torch.cuda.is_initialized():
        state = [_PLACE.pack(each.initial_seed(), each.get_offset()) for each in torch.cuda.default_generators]
        while len(state) > 1 and state[-1] == state[-2]:
            state.pop()
    else:
        state = _waiting(torch)
    return [] if state == _unused(torch.default_generator.initial_seed()) else state


def restore(torch: ModuleType, state: State) -> None:
    """After the CPU's generator, whose seed an empty state refers to."""
    state = state or _unused(torch.default_generator.initial_seed())
    if torch.cuda.is_initialized():
        _set(torch, state)
    else:  # `set_rng_state` would be undone by a seed given before it, and `manual_seed_all` formats a traceback
        torch.cuda._lazy_seed_tracker.queue_seed_all(partial(_set, torch, state), [])


def _set(torch: ModuleType, state: State) -> None:
    for device, generator in enumerate(torch.cuda.default_generators):
        seed, offset = _PLACE.unpack(state[min(device, len(state) - 1)])
        generator.manual_seed(seed).set_offset(offset)


def _waiting(torch: ModuleType) -> State:
    calls = torch.cuda._lazy_seed_tracker.get_calls()
    call = calls[-1][0] if calls else None
    if isinstance(call, partial):
        return list(call.args[1])
    return _unused(call.__closure__[0].cell_contents) if call and call.__closure__ else []


def _unused(seed: int) -> State:
    return [_PLACE.pack(seed % 2**64, 0)]
