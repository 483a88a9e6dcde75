"""Default collation, with the results of torch's."""

import copy
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

from airflow_pipeplugin.data.libraries import is_tensor
from airflow_pipeplugin.data.stacking import stack_any, stack_arrays, stack_tensors
from airflow_pipeplugin.workers.info import get_worker_info, set_worker_info
from airflow_pipeplugin.workers.packing import NUMERIC_KINDS
from airflow_pipeplugin.workers.sharing import as_tensor

_SCALARS = (int, float, np.bool_, np.number)


def collate(samples: Sequence[Any], tensors: bool) -> Any:
    """One batch from its samples: arrays and numbers are stacked, text stays a sequence, containers keep their form."""
    first = samples[0]
    if type(first) is tuple:
        return [collate(column, tensors) for column in _columns(samples)]
    if isinstance(first, np.ndarray):
        array = stack_arrays(samples)
    elif isinstance(first, _SCALARS):
        array = _stack_numbers(samples)
    elif isinstance(first, (str, bytes)):
        return samples
    elif isinstance(first, Mapping):
        return _like(first, {key: collate([sample[key] for sample in samples], tensors) for key in first})
    elif isinstance(first, Sequence):
        return _like(first, [collate(column, tensors) for column in _columns(samples)])
    elif is_tensor(first):
        batch = stack_tensors(samples)
        return batch if tensors else batch.numpy(force=True)
    else:
        array = None
    if not tensors:
        return _stack_mixed(samples) if array is None else array
    return _collate_in_torch(samples) if array is None else as_tensor(array)


def convert(sample: Any, tensors: bool) -> Any:
    """A sample that is not batched, with its arrays as tensors or its tensors as arrays."""
    if isinstance(sample, (np.ndarray, np.generic)):
        return as_tensor(np.array(sample)) if tensors and sample.dtype.kind in NUMERIC_KINDS else sample
    if isinstance(sample, Mapping):
        return _like(sample, {key: convert(value, tensors) for key, value in sample.items()})
    if isinstance(sample, Sequence) and not isinstance(sample, (str, bytes)):
        return _like(sample, [convert(value, tensors) for value in sample])
    return sample.numpy(force=True) if is_tensor(sample) and not tensors else sample


def holds_tensor(sample: Any) -> bool:
    if isinstance(sample, (np.ndarray, int, float, str)):
        return False
    if isinstance(sample, (tuple, list)):
        return any(map(holds_tensor, sample))
    return any(map(holds_tensor, sample.values())) if isinstance(sample, Mapping) else is_tensor(sample)


def _columns(samples: Sequence[Any]) -> list[tuple[Any, ...]]:
    try:
        return list(zip(*samples, strict=True))
    except ValueError:
        lengths = sorted({len(sample) for sample in samples})
        raise RuntimeError(
            f"Each element in a batch should be of equal size, and these have lengths {lengths}. "
            "Pad them, or pass collate_fn=."
        ) from None


def _like(model: Any, content: Any) -> Any:
    """The content, a dict or a list, in a container of the model's kind where that can be built."""
    if type(model) is type(content):
        return content
    if isinstance(model, tuple):
        return type(model)(*content) if hasattr(model, "_fields") else content
    try:
        if not isinstance(model, (MutableMapping, MutableSequence)):
            return type(model)(content)
        clone = copy.copy(model)
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            clone[key] = value
    except TypeError:
        return content
    return clone


def _stack_numbers(numbers: Sequence[Any]) -> Any:
    """None unless they are of one kind."""
    batch = stack_any(numbers)
    return batch if batch is not None and batch.dtype == type(numbers[0]) else None


def _collate_in_torch(samples: Sequence[Any]) -> Any:
    """Torch has its own rules for mixed types, and users may have registered more."""
    from torch.utils.data import default_collate

    info = get_worker_info()
    set_worker_info(None)  # in a worker, torch would stack into /dev/shm
    try:
        return default_collate(samples)
    finally:
        set_worker_info(info)


def _stack_mixed(samples: Sequence[Any]) -> Any:
    if len(shapes := {np.shape(sample) for sample in samples}) > 1:
        raise RuntimeError(f"Cannot stack arrays of shapes {sorted(shapes)}. Pad them, or pass collate_fn=.")
    if (batch := stack_any(samples)) is None:
        kinds = sorted({type(sample).__name__ for sample in samples})
        raise TypeError(
            f"A batch must contain tensors, arrays, numbers, text, dicts or lists; found {', '.join(kinds)}. "
            "Convert them in the dataset, or pass collate_fn=."
        )
    return batch
