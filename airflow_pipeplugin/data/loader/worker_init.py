"""Whether a `worker_init_fn` may shard a dataset by its argument, which no worker info would show."""

import dis
import inspect
from collections.abc import Callable
from types import ModuleType

_SEEDING_LIBRARIES = {"random", "numpy", "torch", "time"}
_SIDE_EFFECTS = {"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR", "IMPORT_NAME", "MAKE_FUNCTION"}


def may_shard(init: Callable[[int], object]) -> bool:
    """When in doubt it may: every lane is then read, as by torch, so that no share is lost."""
    if not inspect.isfunction(init) or not init.__code__.co_argcount:
        return True
    code = list(dis.get_instructions(init))
    return _uses(code, init.__code__.co_varnames[0]) and not _only_seeds(init, code)


def _uses(code: list[dis.Instruction], name: str) -> bool:
    return any(name in (op.argval if isinstance(op.argval, tuple) else [op.argval]) for op in code)


def _only_seeds(init: Callable[[int], object], code: list[dis.Instruction]) -> bool:
    """It stores nothing, and can reach nothing but numbers and the libraries that have generators."""
    names = inspect.getclosurevars(init)
    reached = [*names.globals.values(), *names.nonlocals.values(), *names.builtins.values()]
    defaults = [*(init.__defaults__ or ()), *(init.__kwdefaults__ or {}).values()]
    return all(op.opname not in _SIDE_EFFECTS for op in code) and all(map(_is_harmless, reached + defaults))


def _is_harmless(value: object) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in _SEEDING_LIBRARIES
    return isinstance(value, (int, float)) or value is int or value is print
