"""The default form of a batch: a dict of columns."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from airflow_pipeplugin.data.columns import Data, to_columns
from airflow_pipeplugin.data.libraries import is_tensor
from airflow_pipeplugin.data.stacking import stack_any, stack_arrays, stack_tensors
from airflow_pipeplugin.workers.sharing import nothing_shared

if TYPE_CHECKING:
    import pyarrow as pa

_NUMBERS = (int, float, complex, np.number, np.bool_)


@nothing_shared()  # a later stage may drop the batch
def collate(data: Data) -> Any:
    """Numbers, and arrays or lists of numbers of one shape, become numpy arrays. Anything else stays a list."""
    if not isinstance(data, list):
        return {name: _from_arrow(data.column(name)) for name in data.column_names}
    if not isinstance(data[0], Mapping):
        return _column(data)
    return {name: _column(values) for name, values in to_columns(data).items()}


def _column(values: list[Any]) -> Any:
    array = _stack(values, set(map(type, values)))
    return values if array is None else array


def _stack(values: list[Any], kinds: set[type]) -> Any:
    """None where the values must stay a list."""
    if all(issubclass(kind, _NUMBERS) for kind in kinds):
        array = stack_any(values)
        rounded = array is not None and int in kinds and array.dtype.kind == "f" and array.tolist() != values
        return None if rounded else array
    if all(map(is_tensor, values)) and len({value.shape for value in values}) == 1:
        return stack_tensors(values).numpy(force=True)
    if all(issubclass(kind, np.ndarray) for kind in kinds):
        array = stack_arrays(values)
        return stack_any(values) if array is None else array
    return stack_any(values) if kinds <= {list, tuple} and _starts_with_number(values) else None


def _starts_with_number(value: Any) -> bool:
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    return isinstance(value, _NUMBERS)


def _from_arrow(column: pa.ChunkedArray) -> Any:
    """Keeps the column's dtype, and makes no Python object for each number."""
    import pyarrow as pa

    values, shape = column.combine_chunks(), [len(column)]
    while not values.null_count and (pa.types.is_list(values.type) or pa.types.is_fixed_size_list(values.type)):
        lengths = np.from_dlpack(values.value_lengths())
        if not len(lengths) or (lengths != lengths[0]).any():
            break
        values = values.flatten()
        shape.append(lengths[0])
    if not values.null_count and (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return np.from_dlpack(values).reshape(shape).copy()
    return _column(column.to_pylist())
