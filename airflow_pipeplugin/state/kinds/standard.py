"""Types of the standard library."""

import random
from datetime import date, datetime, time, timedelta, timezone
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import Any
from zoneinfo import ZoneInfo

from airflow_pipeplugin.state.kinds.registry import Memory, register


def register_calendar(prefix: str, day: type[date], clock: type[time], moment: type[datetime]) -> None:
    """Register a library's date, time and datetime, which take the standard ones' arguments."""
    register(day, _day, lambda fields: day(*fields), tag=f"{prefix}date", immutable=True)
    register(clock, _clock, lambda fields: clock(*fields[:-1], fold=fields[-1]), tag=f"{prefix}time", immutable=True)
    register(
        moment,
        lambda value: _day(value) + _clock(value),
        lambda fields: moment(*fields[:-1], fold=fields[-1]),
        tag=f"{prefix}datetime",
        immutable=True,
    )


def _day(value: date) -> list[Any]:
    return [value.year, value.month, value.day]


def _clock(value: time | datetime) -> list[Any]:
    return [value.hour, value.minute, value.second, value.microsecond, value.tzinfo, value.fold]


def _random(state: tuple[Any, ...]) -> random.Random:
    generator = random.Random(0)
    generator.setstate(state)
    return generator


register_calendar("", date, time, datetime)
register(
    timedelta,
    lambda value: [value.days, value.seconds, value.microseconds],
    lambda fields: timedelta(*fields),
    tag="timedelta",
    immutable=True,
)
register(
    timezone,
    lambda value: value.__getinitargs__(),  # type: ignore[attr-defined]
    lambda fields: timezone(*fields),
    tag="timezone",
    immutable=True,
)
register(ZoneInfo, lambda value: value.key, ZoneInfo, tag="ZoneInfo", immutable=True)
for path in (PosixPath, PurePosixPath, PureWindowsPath):
    register(path, str, path, tag=path.__name__, immutable=True)
register(random.Random, random.Random.getstate, _random, tag="Random")
register(
    bytearray,
    lambda value: Memory(None, memoryview(value)),
    lambda memory: bytearray(memory.data),
    tag="bytearray",
    flat=True,
)
