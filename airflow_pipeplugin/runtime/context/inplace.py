"""Saves the user's objects as plain values, and puts those back into the very same objects."""

import random
from collections import defaultdict, deque
from typing import Any

from airflow_pipeplugin.data.libraries import is_instance, is_tensor
from airflow_pipeplugin.state.codec import SCALARS

STATE_DICT = "state_dict()"  # marks the saved form of an object that has that method
PARAMETER = "parameter()"  # marks that of a tensor with a gradient
FEW = 256  # a larger container is taken to hold data, and is not searched for such objects


def save(value: Any) -> Any:
    """A value that the codec can store. It shares memory with the original."""
    if _is_stateful(value):
        saved = {STATE_DICT: value.state_dict()}
        if is_instance(value, "torch.nn", "Module"):
            saved["gradients"] = {name: tensor.grad for name, tensor in value.named_parameters()}
            saved["training"] = [module.training for module in value.modules()]
        return saved
    if is_tensor(value) and value.is_leaf and value.requires_grad:
        return {PARAMETER: value.detach(), "gradient": value.grad}
    if type(value) in (dict, list, tuple) and len(value) <= FEW:
        members = value.values() if type(value) is dict else value
        if not SCALARS.issuperset(map(type, members)):
            saved_members = map(save, members)
            return dict(zip(value, saved_members, strict=True)) if type(value) is dict else type(value)(saved_members)
    return value


def rough_size(saved: Any) -> int:
    """In bytes, without a walk over large containers."""
    if isinstance(saved, (dict, list, tuple, set, frozenset, deque)):
        members = saved.values() if isinstance(saved, dict) else saved
        sample = [rough_size(member) for member, _ in zip(members, range(FEW), strict=False)]
        return 16 * len(saved) + sum(sample) * len(saved) // max(1, len(sample))
    return len(saved) if isinstance(saved, (str, bytes, bytearray)) else int(getattr(saved, "nbytes", 8))


def make_room(value: Any) -> None:
    """Let go of what a load is about to replace: two states of an optimizer may not fit on a GPU."""
    if is_instance(value, "torch.optim", "Optimizer") and type(value).__module__.startswith("torch.optim."):
        value.state = defaultdict(dict)


class NothingToLoadInto(Exception):
    """A `state_dict` was saved, and no object is there to take it."""


class Restorer:
    """Fills each object once: where two names shared one at first and then parted, the second gets a new one."""

    def __init__(self) -> None:
        self._filled: dict[int, Any] = {}

    def restore(self, current: Any, saved: Any) -> Any:
        """`current` with the content of `saved` if it can take that, and else `saved`, which this uses up."""
        if type(saved) in SCALARS:
            return saved
        if type(saved) is dict and STATE_DICT in saved:
            return _load(current, saved)
        if id(current) in self._filled:
            current = None
        self._filled[id(current)] = current
        if type(saved) is dict and PARAMETER in saved:
            tensor = current if _fill_leaf(current, saved[PARAMETER]) else saved[PARAMETER].requires_grad_()
            _set_gradient(tensor, saved["gradient"])
            return tensor
        if isinstance(saved, (dict, list)) or type(saved) is tuple:
            return self._restore_members(current if type(current) is type(saved) else None, saved)
        return current if _fill_leaf(current, saved) else saved

    def _restore_members(self, current: Any, saved: Any) -> Any:
        mapping = isinstance(saved, dict)
        if not SCALARS.issuperset(map(type, saved.values() if mapping else saved)):
            old = (current or {}) if mapping else dict(enumerate(current or ()))
            members = {
                key: self.restore(old.get(key), new) for key, new in (saved.items() if mapping else enumerate(saved))
            }
            if mapping:
                dict.update(saved, members)
            else:
                saved = type(saved)(members.values())
        if current is None or type(saved) is tuple:
            return saved
        current.clear()
        (current.update if mapping else current.extend)(saved)
        return current


def _is_stateful(value: Any) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict") and not isinstance(value, type)


def _load(target: Any, saved: dict[str, Any]) -> Any:
    if not _is_stateful(target):
        raise NothingToLoadInto
    target.load_state_dict(saved[STATE_DICT])
    if "gradients" in saved:
        for name, tensor in target.named_parameters():
            _set_gradient(tensor, saved["gradients"].get(name))
        for module, training in zip(target.modules(), saved["training"], strict=False):
            module.training = training
    return target


def _set_gradient(tensor: Any, gradient: Any) -> None:
    tensor.grad = None if gradient is None else gradient.to(tensor.device)


def _fill_leaf(current: Any, saved: Any) -> bool:
    if is_tensor(current) and is_tensor(saved):
        if fits := (current.shape, current.dtype) == (saved.shape, saved.dtype):
            current.detach().copy_(saved)
        return bool(fits)
    if type(current) is not type(saved):
        return False
    if is_instance(saved, "numpy", "ndarray"):
        if (current.shape, current.dtype) != (saved.shape, saved.dtype) or not current.flags.writeable:
            return False
        current[...] = saved
    elif isinstance(saved, (set, deque, bytearray)):
        current.clear()
        (current.update if isinstance(saved, set) else current.extend)(saved)
    elif isinstance(saved, random.Random):
        current.setstate(saved.getstate())
    elif is_instance(saved, "numpy.random", "Generator"):
        current.bit_generator.state = saved.bit_generator.state
    elif is_instance(saved, "numpy.random", "RandomState") or is_instance(saved, "torch", "Generator"):
        current.set_state(saved.get_state())
    elif _is_ordinary(saved):
        vars(current).clear()
        vars(current).update(vars(saved))
    else:
        return False
    return True


def _is_ordinary(value: Any) -> bool:
    """An object, as a job that allows pickles may keep, that is not frozen and holds nothing but its attributes."""
    hooks = ("__reduce__", "__reduce_ex__", "__setattr__")
    return hasattr(value, "__dict__") and all(getattr(type(value), hook) is getattr(object, hook) for hook in hooks)
