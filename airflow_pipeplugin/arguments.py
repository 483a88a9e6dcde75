"""Checks of the values that users give to jobs, tasks, steps, pipes and loaders."""

import datetime
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

Names = str | Sequence[str]


def as_name(what: str, name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a string, not {name!r}")
    return name


def as_names(names: Names) -> list[str]:
    """A list of names from one or several."""
    return [as_name("a name", name) for name in as_list(names)]


def as_list(one_or_several: Any) -> list[Any]:
    is_several = isinstance(one_or_several, Iterable) and not isinstance(one_or_several, str)
    return list(one_or_several) if is_several else [one_or_several]


def as_seconds(what: str, duration: float | datetime.timedelta) -> float:
    if isinstance(duration, datetime.timedelta):
        return duration.total_seconds()
    if not isinstance(duration, numbers.Real):
        raise TypeError(f"{what} must be seconds or a timedelta, not {duration!r}")
    return float(duration)


def is_whole(value: Any) -> bool:
    """numpy's integers are, and a bool is not."""
    return hasattr(value, "__index__") and not isinstance(value, bool)


def whole_number(what: str, value: Any, least: int, complain: Callable[[str], None] | None = None) -> int:
    """The value, if it is a whole number of at least `least`.

    If it is not, raises `ValueError`, or tells `complain` and returns 1 so that analysis can go on.
    """
    if is_whole(value) and least <= value < 2**63:
        return operator.index(value)
    problem = f"{what} must be a whole number of at least {least}, not {value!r}"
    if complain is None:
        raise ValueError(problem)
    complain(problem)
    return 1
