"""Making the change that a patch describes. A patch is a storable list that starts with its kind."""

from collections.abc import Callable
from typing import Any

from airflow_pipeplugin.state.kinds.registry import Memory, Unbuilt, kind_of

Patch = list[Any]


def apply(value: Any, patch: Patch) -> Any:
    """The patched value. It is changed in place where it can be, so that the cost follows the patch."""
    return _APPLIERS[patch[0]](value, *patch[1:])


def _sequence(value: Any, splices: list[list[Any]], replaced: dict[int, Any], patched: dict[int, Patch]) -> Any:
    items = value if type(value) is list else list(value)
    for start, stop, added in reversed(splices):  # their positions are the old ones
        items[start:stop] = added
    for position, item in replaced.items():
        items[position] = item
    for position, patch in patched.items():
        items[position] = apply(items[position], patch)
    return items if items is value else tuple(items)


def _mapping(
    value: dict[Any, Any], removed: list[Any], assigned: dict[Any, Any], patched: dict[Any, Patch], moved: list[Any]
) -> dict[Any, Any]:
    for key in removed:
        del value[key]
    for key, item in assigned.items():
        value[key] = item
    for key, patch in patched.items():
        value[key] = apply(value[key], patch)
    for key in moved:
        value[key] = value.pop(key)
    return value


def _set(value: set[Any], removed: list[Any], added: list[Any]) -> set[Any]:
    value -= set(removed)
    value |= set(added)
    return value


def _memory(value: Any, layout: Any, size: int, writes: list[Memory]) -> Any:
    if type(value) is Unbuilt:
        return Unbuilt(value.kind, _written(value.memory, layout, size, writes))
    kind = kind_of(type(value))
    assert kind is not None
    memory = _written(old := kind.reduce(value), layout, size, writes)
    return value if memory is old else kind.rebuild(memory)


def _written(memory: Memory, layout: Any, size: int, writes: list[Memory]) -> Memory:
    """The very same memory, if that could take the writes."""
    if (memory.layout, len(memory.data)) != (layout, size) or memory.data.readonly:
        resized = bytearray(memory.data[:size])
        resized.resize(size)
        memory = Memory(layout, memoryview(resized))
    for start, written in writes:
        memory.data[start : start + len(written)] = written
    return memory


_APPLIERS: dict[str, Callable[..., Any]] = {
    "new": lambda _, value: value,
    "sequence": _sequence,
    "mapping": _mapping,
    "set": _set,
    "memory": _memory,
}
