"""A value's text and size for the plan: the same in every process, and found without running the user's code."""

import dataclasses
import datetime
import enum
import functools
import inspect
import json
import numbers
from pathlib import PurePath
from typing import Any

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.calls import name_of
from airflow_pipeplugin.plan.secrets import is_secret, redact

SHOWN = 64
_HIDDEN = "'***'"
_MANY = 1000  # containers above this length are worth measuring in C
_PLAIN = (type(None), bool, float, complex, range, datetime.date, datetime.datetime, datetime.time, datetime.timedelta)
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", frozenset: "{}", dict: "{}"}
_ARRAY_LIBRARIES = {"numpy", "pyarrow", "torch"}


def constant(value: Any, name: str = "") -> pb.Constant:
    """The plan's entry for a value. Text beyond `SHOWN` characters is cut, and its remaining length given."""
    if is_secret(name, value):
        return pb.Constant(name=name, text=_HIDDEN, size=len(value))
    if type(value) in (str, bytes, bytearray):
        whole = redact(value) if isinstance(value, str) else value
        text, size = repr(whole[:SHOWN]), _size(value)
    else:
        whole, size = _render(value)
        text = redact(whole)[:SHOWN]
    rest = f"...<+{len(whole) - SHOWN}>" if len(whole) > SHOWN else ""
    return pb.Constant(name=name, text=text + rest, size=size)


def _size(value: str | bytes | bytearray) -> int:
    return len(value.encode(errors="replace")) if isinstance(value, str) and not value.isascii() else len(value)


def _render(value: Any, parents: tuple[int, ...] = ()) -> tuple[str, int]:
    """The whole text, and the size in bytes. `parents` holds the ids of the containers around the value."""
    kind = type(value)
    if kind in (str, bytes, bytearray):
        return repr(value), _size(value)
    if kind is int:
        return repr(value) if value.bit_length() < 10_000 else hex(value), 8 + value.bit_length() // 8
    if kind in _PLAIN:
        return repr(value), 8
    if id(value) in parents or len(parents) > SHOWN:  # what lies deeper would be cut off anyway
        return "...", 0
    if isinstance(value, PurePath):
        return _render(str(value))
    if isinstance(value, enum.Enum):
        return f"{kind.__name__}.{value.name}", 8
    if container := next((base for base in kind.__mro__ if base in _BRACKETS), None):
        return _render_container(value, container, (*parents, id(value)))
    if inspect.isroutine(value) or isinstance(value, (type, functools.partial)):
        return name_of(value), 0
    if dataclasses.is_dataclass(value):
        return _render_fields(value, (*parents, id(value)))
    library = kind.__module__.partition(".")[0]
    if library == "numpy" and isinstance(value, numbers.Number):
        return str(value), 8
    return f"<{kind.__name__}>", getattr(value, "nbytes", 0) if library in _ARRAY_LIBRARIES else 0


def _render_fields(value: Any, parents: tuple[int, ...]) -> tuple[str, int]:
    """The fields that the class's own repr would show. One alone, such as a `Blob`'s name, needs no label."""
    names = [field.name for field in dataclasses.fields(value) if field.repr]
    items = [_render_named(name, getattr(value, name, None), parents) for name in names]
    texts = [text if len(names) == 1 else f"{name}={text}" for name, (text, _) in zip(names, items, strict=True)]
    return f"{type(value).__name__}({', '.join(texts)})", sum(size for _, size in items)


def _render_container(value: Any, container: type, parents: tuple[int, ...]) -> tuple[str, int]:
    if type(value) in (list, tuple) and len(value) > _MANY:
        try:
            size = len(json.dumps(value, separators=(",", ":"), ensure_ascii=False))
        except TypeError, ValueError:
            pass
        else:
            head = _render_container(value[:SHOWN], container, parents)[0]
            return head + repr(value)[len(head) :], size
    if container is dict:
        items = [_render_entry(key, item, parents) for key, item in value.items()]
    else:
        items = [_render(item, parents) for item in value]
    if container in (set, frozenset):
        items.sort()
    brackets = _BRACKETS[container]
    comma = "," if container is tuple and len(items) == 1 else ""
    return f"{brackets[0]}{', '.join(text for text, _ in items)}{comma}{brackets[1]}", sum(size for _, size in items)


def _render_entry(key: Any, value: Any, parents: tuple[int, ...]) -> tuple[str, int]:
    key_text, key_size = _render(key, parents)
    text, size = _render_named(key, value, parents)
    return f"{key_text}: {text}", key_size + size


def _render_named(name: Any, value: Any, parents: tuple[int, ...]) -> tuple[str, int]:
    return (_HIDDEN, len(value)) if is_secret(name, value) else _render(value, parents)
