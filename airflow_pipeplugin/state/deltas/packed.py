"""Small, plain containers, remembered as bytes so that thousands of them can be compared in C.

marshal serves here because it is fast and tells all plain types apart. Its output never leaves this process.
"""

import marshal
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from operator import eq
from typing import Any

VERSION = 2  # the last in which equal values always give equal bytes
MOST_MEMBERS, MOST_BYTES = 64, 4096
CONTAINERS = frozenset({dict, list, tuple})
PLAIN = frozenset({type(None), bool, int, float, str})  # not bytes, which marshal cannot tell from other buffers


class Packed(bytes):
    __slots__ = ()

    def unpack(self) -> Any:
        return marshal.loads(self)


def pack(container: Any) -> Packed | None:
    """None if the container is not small and plain throughout."""
    pending, budget = [container], MOST_MEMBERS
    while pending:
        current = pending.pop()
        if (budget := budget - len(current)) < 0:
            return None
        for member in (*current, *current.values()) if type(current) is dict else current:
            if type(member) in CONTAINERS:
                pending.append(member)
            elif type(member) not in PLAIN:
                return None
    data = marshal.dumps(container, VERSION)
    return Packed(data) if len(data) <= MOST_BYTES else None


def exact_bytes(values: Iterable[Any]) -> Iterator[bytes]:
    """For each plain value, bytes that equal another's only if types, order and every bit agree."""
    return map(marshal.dumps, values, repeat(VERSION))


def all_unchanged(shadows: Sequence[Any], values: Sequence[Any]) -> bool:
    """Whether each shadow is packed, and its value still packs to it."""
    try:
        return {*map(type, shadows)} == {Packed} and all(map(eq, exact_bytes(values), shadows, strict=True))
    except ValueError:  # a value is no longer plain
        return False
