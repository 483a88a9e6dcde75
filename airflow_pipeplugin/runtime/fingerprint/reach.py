"""Describes every function, class and constant that some objects reach by name, the same way in every process.

Text is described only by a digest, since it may be a credential and descriptions are logged and stored.
"""

import dataclasses
import enum
import functools
import marshal
import os
import sys
from collections import deque
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from types import BuiltinMethodType, CellType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeAliasType, get_args, get_origin

import xxhash

from airflow_pipeplugin.runtime.fingerprint import bytecode
from airflow_pipeplugin.runtime.fingerprint.bytecode import is_users
from airflow_pipeplugin.state import codec

# Objects of these modules are what their `str` says. Other objects of the standard library are locks, files and such.
_VALUE_MODULES = {"array", "datetime", "decimal", "fractions", "ipaddress", "pathlib", "pendulum", "uuid", "zoneinfo"}
_RECORD_MODULES = {"argparse", "collections", "string"}  # and these, what their attributes are
_ARRAY_MODULES = {"numpy", "pyarrow", "torch"}
_OPAQUE_MODULES = ("airflow.", "airflow_pipeplugin.job", "airflow_pipeplugin.plan", "airflow_pipeplugin.runtime")
_DEEPEST = 64  # a long chain of objects must not exhaust the stack
_PACE = {"num_workers", "persistent_workers", "prefetch_factor", "timeout"}  # these change no result
_LIBRARY_DEPTH = 3  # how far to follow the public attributes of installed classes' objects
_CLASS_NOISE = {"__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_CLASS_NOISE |= {"__annotations__", "__annotations_cache__", "__annotate_func__", "__dataclass_fields__"}


def digest(data: str | bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data.encode(errors="surrogatepass") if isinstance(data, str) else data)


class Reach:
    def __init__(self) -> None:
        self.entries: dict[str, str] = {}
        self.has_params_template = False
        # These hold the objects too, so that their ids stay theirs.
        self._described: dict[int, tuple[object, str]] = {}
        self._pending: deque[tuple[str, Any]] = deque()
        self._nesting = 0
        self._named: set[tuple[int, str]] = set()

    def add(self, label: str, value: Any) -> None:
        """Describe a value and all that it reaches."""
        self._enter(label, value)
        while self._pending:  # not by recursion: a chain of calls may be long
            label, definition = self._pending.popleft()
            self.entries[label] = (
                self._class(definition) if isinstance(definition, type) else self._function(definition)
            )

    def _enter(self, label: str, value: Any) -> None:
        label = self._unique(label)
        self.entries[label] = self._describe(value)

    def _unique(self, label: str) -> str:
        unique, count = label, 1
        while unique in self.entries:
            count += 1
            unique = f"{label} ({count})"
        self.entries[unique] = ""
        return unique

    def _describe(self, value: Any, depth: int = 0) -> str:
        if value is None or type(value) in (bool, float, complex) or (type(value) is int and value.bit_length() < 200):
            return repr(value)
        if isinstance(value, (FunctionType, type)):
            return self._definition(value)
        if isinstance(value, ModuleType):
            return f"module {value.__name__}"
        if id(value) not in self._described:
            self._described[id(value)] = value, "itself"
            self._nesting += 1
            content = self._content(value, depth) if self._nesting < _DEEPEST else ""
            self._nesting -= 1
            self._described[id(value)] = value, f"{type(value).__name__} {digest(content)}"
        return self._described[id(value)][1]

    def _content(self, value: Any, depth: int) -> str | bytes:
        if type(value) in (str, bytes, int, bytearray, list, tuple, dict, set, frozenset):
            with suppress(ValueError):  # it holds other objects
                return self._plain(value)
        return repr([self._describe(type(value)), *self._parts(value, depth)])

    def _plain(self, value: Any) -> bytes:
        data = marshal.dumps(value, 2)  # this version knows nothing of identity, and sorts sets
        self.has_params_template |= b"{{" in data and b"params" in data
        return data

    def _parts(self, value: Any, depth: int) -> Iterable[str]:
        def each(members: Iterable[Any], depth: int = depth) -> list[str]:
            return [self._describe(member, depth) for member in members]

        cls = type(value)
        library = str(cls.__module__).partition(".")[0]
        if isinstance(value, (dict, MappingProxyType)):
            return each([*value, *value.values()])
        if isinstance(value, Set) and library == "builtins":
            return sorted(each(value))
        if isinstance(value, (list, tuple, deque)):
            return each(value)
        if isinstance(value, enum.Enum):
            return each([value.name, value.value])
        if (wrapped := _wrapped(value)) is not None:
            return each(wrapped)
        if is_users(cls.__module__) or library in _RECORD_MODULES or isinstance(value, SimpleNamespace):
            return each([_attributes(value), str(value) if isinstance(value, (str, int, float)) else None])
        if library in _VALUE_MODULES or isinstance(value, (range, slice, os.PathLike)):
            return [str(value)]
        if library == "pandas" and hasattr(value, "to_csv"):
            return [value.to_csv()]
        if library in _ARRAY_MODULES:
            with suppress(TypeError):
                return (
                    [] if "random" in cls.__module__ or "Generator" in cls.__name__ else [digest(codec.encode(value))]
                )
        if library in sys.stdlib_module_names or cls.__module__.startswith(_OPAQUE_MODULES):
            return [str(getattr(value, "__qualname__", "")), repr(value) if library == "operator" else ""]
        if dataclasses.is_dataclass(value):
            return each(
                getattr(value, field.name, None) for field in dataclasses.fields(value) if field.name not in _PACE
            )
        public = {name: member for name, member in _attributes(value).items() if not name.startswith("_")}
        return each([public], depth + 1) if depth < _LIBRARY_DEPTH else []

    def _definition(self, value: FunctionType | type) -> str:
        """The label of its own entry, or the name of an installed one."""
        scope = getattr(value, "__globals__", {"__name__": value.__module__})
        if not is_users(scope.get("__name__", "__main__"), scope.get("__file__")):
            wrapped = getattr(value, "__wrapped__", None) if isinstance(value, FunctionType) else None
            return self._describe(wrapped) if wrapped else f"{value.__module__}.{value.__qualname__}"
        if id(value) not in self._described:
            label = self._unique(f"{'class' if isinstance(value, type) else 'function'} {value.__name__}")
            self._described[id(value)] = value, label
            self._pending.append((label, value))
        return self._described[id(value)][1]

    def _class(self, cls: type) -> str:
        members = sorted((name, member) for name, member in vars(cls).items() if name not in _CLASS_NOISE)
        return f"code {digest(self._describe([cls.__bases__, members]))}"

    def _function(self, function: FunctionType) -> str:
        reading = bytecode.read(function.__code__)
        scope = function.__globals__
        for name in reading.names:
            if name in scope and name not in ("__name__", "__file__"):
                self._name(scope, name, scope[name], reading)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name not in reading.only_for_workers:
                with suppress(ValueError):  # not yet assigned
                    self._name(cell, name, cell.cell_contents, reading)
        for name in reading.imports:
            if module := bytecode.import_if_users(name, scope.get("__package__")):
                self._module(module, reading, set())
        positional = reversed(function.__code__.co_varnames[: function.__code__.co_argcount])
        named = dict(
            zip(positional, reversed(function.__defaults__ or ()), strict=False), **function.__kwdefaults__ or {}
        )
        defaults = {name: value for name, value in named.items() if name not in reading.only_for_workers}
        code = digest(self._describe([reading.steps, defaults]))
        numbers = [*reading.literals, *(value for value in defaults.values() if type(value) in (int, float))]
        return f"code {code}" + (f" with the numbers {str(numbers)[:120]}" if numbers else "")

    def _name(self, owner: Mapping[str, Any] | CellType, name: str, value: Any, reading: bytecode.Reading) -> None:
        if isinstance(value, ModuleType):
            self._module(value, reading, set())
        if (id(owner), name) not in self._named:
            self._named.add((id(owner), name))
            self._enter(f"the value of {name}", value)

    def _module(self, module: ModuleType, reading: bytecode.Reading, seen: set[str]) -> None:
        """Of a module of the user's, those members count that the function names as attributes."""
        if module.__name__ in seen or not is_users(module.__name__, vars(module).get("__file__")):
            return
        seen.add(module.__name__)
        for name in reading.attributes:
            if isinstance(member := vars(module).get(name), ModuleType):
                self._module(member, reading, seen)
            elif name in vars(module) and not name.startswith("__"):
                self._name(vars(module), name, member, reading)


def _wrapped(value: Any) -> list[Any] | None:
    """What one of the standard library's wrappers is made of."""
    if isinstance(value, (functools.partial, functools.partialmethod)):
        return [value.func, value.args, value.keywords]
    if origin := get_origin(value):  # such as `int | str`, or `Box[int]`
        return [origin, get_args(value)]
    if isinstance(value, TypeAliasType):  # by its code, as it may name what is imported only for type checkers
        return [value.evaluate_value]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if type(value).__module__ == "re":
        return [getattr(value, "pattern", None), getattr(value, "flags", None)]
    if isinstance(value, BuiltinMethodType):  # such as `PATTERN.sub`
        return [value.__qualname__, value.__self__]
    if isinstance(value, (staticmethod, classmethod)) or type(value).__module__ == "functools":
        return [getattr(value, "__wrapped__", None)]
    return None


def _attributes(value: Any) -> dict[str, Any]:
    slots = [
        name
        for cls in type(value).__mro__
        for name, member in vars(cls).items()
        if type(member).__name__ == "member_descriptor"
    ]
    return {**{name: getattr(value, name, None) for name in slots}, **getattr(value, "__dict__", {})}
