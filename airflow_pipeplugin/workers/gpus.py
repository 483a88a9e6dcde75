"""The generators of torch's CUDA devices. CUDA is never started for them, since no forked worker could then use it.

Until it starts, torch keeps a call that will seed them. We read that call, and replace it with one of our own.
"""

import struct
from functools import partial
from types import ModuleType
from typing import Any

# Each device's seed and offset. The last stands for all further ones, and none for an unused seed that is the CPU's.
# Before CUDA starts, the state is None unless a seed is waiting.
type State = list[bytes]

_PLACE = struct.Struct("<2Q")


def capture(torch: ModuleType) -> State | None:
    usual = _unused(torch.default_generator.initial_seed())
    if torch.cuda.is_initialized():
        state = [_PLACE.pack(each.initial_seed(), each.get_offset()) for each in torch.cuda.default_generators]
    elif not (state := _waiting(torch.cuda._lazy_seed_tracker, usual)):
        return None
    while len(state) > 1 and state[-1] == state[-2]:
        state.pop()
    return [] if state == usual else state


def restore(torch: ModuleType, state: State | None) -> None:
    """After the CPU's generator, whose seed an empty state refers to."""
    put_back = partial(_set, torch, state or _unused(torch.default_generator.initial_seed()))
    if torch.cuda.is_initialized():
        put_back()
    elif state is None:
        torch.cuda._lazy_seed_tracker.__init__()
    else:  # `set_rng_state` would be undone by a seed given before it, and `manual_seed_all` formats a traceback
        torch.cuda._lazy_seed_tracker.queue_seed_all(put_back, [])


def _set(torch: ModuleType, state: State) -> None:
    for device, generator in enumerate(torch.cuda.default_generators):
        seed, offset = _PLACE.unpack(state[min(device, len(state) - 1)])
        generator.manual_seed(seed).set_offset(offset)


def _waiting(seeds: Any, usual: State) -> State:
    """torch keeps the last call for all devices, and the last for the first device alone."""
    if not (calls := seeds.get_calls()):
        return []
    state = _given_by(seeds.manual_seed_all_cb) or usual
    if calls[-1] is seeds.manual_seed_cb:
        return (_given_by(calls[-1]) or usual) + (state[1:] or state)
    return state


def _given_by(queued: Any) -> State:
    """Nothing if there is no such call, or if it is to draw a seed."""
    call = queued and queued[0]
    if isinstance(call, partial):
        return list(call.args[1])
    return _unused(call.__closure__[0].cell_contents) if call and call.__closure__ else []


def _unused(seed: int) -> State:
    return [_PLACE.pack(seed % 2**64, 0)]
