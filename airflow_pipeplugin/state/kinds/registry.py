"""Which kind stores which type. Types match exactly, so a subclass is never quietly stored as its base."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

from airflow_pipeplugin.state.errors import FormatError

# Kinds load when one of their values or tags is first met, so that no task imports what it does not use.
# The key is the first word of the tag, or of the type's module.
MODULES = {
    "numpy": "state.kinds.arrays",
    "pendulum": "state.kinds.pendulum_times",
    "pyarrow": "state.kinds.tables",
    "torch": "state.kinds.tensors",
    "Dataset": "data.dataset",
    "History": "runtime.blobs",
}


class Memory(NamedTuple):
    """A value that is one flat run of bytes, which deltas compare block by block."""

    layout: Any  # all else that it takes to rebuild the value, as scalars and lists
    data: memoryview  # the value's own memory if writable, so that writing here changes the value


class Kind(NamedTuple):
    cls: type
    tag: str
    reduce: Callable[[Any], Any]
    rebuild: Callable[[Any], Any]
    immutable: bool  # an object that is still the same object has not changed
    flat: bool  # may reduce to a `Memory`


@dataclass(frozen=True, eq=False)  # a tensor may be a key, and is then known by its identity
class Unbuilt:
    """An array or a tensor that is still only its stored bytes, and so takes no room on a device.

    It can be stored again and patched. `codec.copy` builds it.
    """

    kind: Kind
    memory: Memory


_by_type: dict[type, Kind] = {}
_by_tag: dict[str, Kind] = {}


def register[T](
    cls: type[T],
    reduce: Callable[[T], Any],
    rebuild: Callable[[Any], T],
    *,
    tag: str,
    immutable: bool = False,
    flat: bool = False,
) -> None:
    """Store `cls` as the storable value that `reduce` gives, from which `rebuild` makes it again.

    The tag is part of the stored format, so it never changes.
    """
    kind = Kind(cls, tag, reduce, rebuild, immutable, flat)
    _by_type[cls] = _by_tag[kind.tag] = kind


def kind_of(cls: type) -> Kind | None:
    if cls not in _by_type:
        _load(cls.__module__)
    return _by_type.get(cls)


def kind_named(tag: str) -> Kind:
    if tag not in _by_tag:
        _load(tag)
    if tag not in _by_tag:
        raise FormatError(f"The stored value holds a {tag}, unknown to this release. Upgrade airflow-pipeplugin.")
    return _by_tag[tag]


def _load(dotted_name: str) -> None:
    module = MODULES.get(dotted_name.partition(".")[0], "state.kinds.standard")
    import_module(f"airflow_pipeplugin.{module}")
