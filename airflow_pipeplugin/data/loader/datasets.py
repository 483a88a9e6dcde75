"""What a torch-style dataset is and can do, found out without importing torch."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from operator import length_hint
from types import GeneratorType
from typing import Any

from airflow_pipeplugin.data.libraries import is_torch
from airflow_pipeplugin.workers.errors import located
from airflow_pipeplugin.workers.server import OutOfRangeError


def is_iterable(dataset: Any) -> bool:
    """As opposed to indexed. Some iterable datasets have a `__getitem__` that selects a column."""
    kind = type(dataset)
    if is_torch(dataset, "IterableDataset") or any(base.__name__ == "IterableDataset" for base in kind.__mro__):
        return True
    if not hasattr(kind, "__iter__") and not hasattr(kind, "__getitem__"):
        raise TypeError(f"A dataset needs __getitem__ or __iter__, and {kind.__name__} has neither")
    if hasattr(kind, "__len__") and hasattr(kind, "__getitem__"):
        return False
    return hasattr(kind, "__iter__")


def is_stateful(value: Any) -> bool:
    return callable(getattr(value, "state_dict", None)) and callable(getattr(value, "load_state_dict", None))


def saved(value: Any) -> Any:
    return value.state_dict() if is_stateful(value) else None


def load(value: Any, state: Any) -> None:
    """The value gets a copy, since it may keep what it is given and change it."""
    if state is not None and is_stateful(value):
        value.load_state_dict(copy.deepcopy(state))


def private_copy(dataset: Any) -> Any:
    """A deep copy, except that attributes that cannot be copied, such as locks and open files, are shared."""
    with suppress(Exception):
        return copy.deepcopy(dataset)
    if not hasattr(dataset, "__dict__"):
        return dataset
    clone = copy.copy(dataset)
    for name, value in vars(dataset).items():
        with suppress(Exception):
            vars(clone)[name] = copy.deepcopy(value)
    return clone


def rest_of(iterator: Iterator[Any]) -> Iterator[Any]:
    """For loops and `islice`, which call `__iter__` again: that winds back a dataset that is its own iterator."""
    return iterator if isinstance(iterator, GeneratorType) else _advance(iterator)


def _advance(iterator: Iterator[Any]) -> Iterator[Any]:
    with suppress(StopIteration):
        while True:
            yield next(iterator)


def name_indices(indices: Any) -> str:
    """For an error's message."""
    indices = indices.tolist() if hasattr(indices, "tolist") else indices
    if not isinstance(indices, list):
        return f"index {indices}"
    return f"indices {indices}" if len(indices) <= 64 else f"indices {str(indices[:64])[:-1]}, ...]"


def fetch(dataset: Any, indices: list[Any]) -> Any:
    """The samples of an indexed dataset. An error names the index."""
    if many := getattr(dataset, "__getitems__", None):
        try:
            return many(indices)
        except Exception as error:
            raise located(error, f"at {name_indices(indices)} of {type(dataset).__name__}")  # noqa: B904
    unread = iter(indices)
    try:
        return [dataset[index] for index in unread]
    except Exception as error:
        index = indices[-1 - length_hint(unread)]
        if isinstance(error, IndexError) and _is_past_end(dataset, index):
            raise OutOfRangeError(f"Index {index} is out of range for a dataset of {len(dataset)} samples") from error
        raise at_index(error, dataset, index)  # noqa: B904 - it is the same error


def at_index(error: Exception, dataset: Any, index: Any) -> Exception:
    return located(error, f"at index {index} of {type(dataset).__name__}")


def _is_past_end(dataset: Any, index: Any) -> bool:
    return isinstance(index, int) and hasattr(dataset, "__len__") and not -len(dataset) <= index < len(dataset)
