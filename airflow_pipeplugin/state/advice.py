"""What to tell a user whose value cannot be stored."""

from collections import defaultdict, deque
from enum import Enum
from typing import Any

PLAIN_VALUES = "Turn it into plain values (such as dicts, lists, numbers, strings, arrays and tensors)"


def advice_for(value: Any) -> str:
    match value:
        case defaultdict():
            return "Use a Counter, or a plain dict with setdefault(), or store dict(it)"
        case deque():
            return "Use a list (`del it[:-n]` keeps its last n items), or store list(it)"
        case tuple() if hasattr(value, "_asdict"):
            return "A named tuple would lose its class. Store tuple(it) or it._asdict()"
        case Enum():
            return "Store it.name or it.value"
    if hasattr(type(value), "state_dict"):
        return "Store it.state_dict()"
    if hasattr(type(value), "__dataclass_fields__"):
        return "Store dataclasses.asdict(it)"
    if hasattr(type(value), "__array__"):
        return "Store numpy.asarray(it) or an Arrow table"
    return PLAIN_VALUES
