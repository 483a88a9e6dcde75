"""numpy's arrays, scalars and random generators."""

from typing import Any, Literal

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from airflow_pipeplugin.state.errors import UnstorableError
from airflow_pipeplugin.state.kinds.registry import Memory, register

BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def _describe(dtype: np.dtype[Any]) -> Any:
    if dtype.isbuiltin == 2:
        raise UnstorableError(f"an array of the third-party dtype {dtype}")
    try:
        return dtype_to_descr(dtype)
    except ValueError:
        raise UnstorableError("an array with fields out of order (see numpy.lib.recfunctions.repack_fields)") from None


def _reduce_array(array: NDArray[Any]) -> Memory | list[Any]:
    if array.dtype.kind == "T":  # strings of any length
        return [array.dtype.__reduce__()[1], array.shape, array.ravel().tolist()]
    if array.dtype.hasobject:
        return [_describe(array.dtype), array.shape, array.ravel().tolist()]
    order: Literal["C", "F"] = "F" if array.flags.fnc else "C"  # sums can round differently in another order
    flat = array.ravel(order)
    data = flat.view(np.uint8).data if flat.nbytes else memoryview(b"")
    return Memory([_describe(array.dtype), list(array.shape), order], data)


def _rebuild_array(reduced: Memory | list[Any]) -> NDArray[Any]:
    if isinstance(reduced, Memory):
        description, shape, order = reduced.layout
        array = np.empty(shape, descr_to_dtype(description), order)
        if array.dtype.hasobject:
            raise ValueError("Raw bytes cannot be read as Python objects.")
        if array.nbytes:
            array.ravel(order).view(np.uint8).data[:] = reduced.data
        return array
    description, shape, items = reduced
    if isinstance(description, tuple):
        options = dict(zip(("coerce", "na_object"), description, strict=False))
        return np.array(items, np.dtypes.StringDType(**options)).reshape(shape)
    return np.fromiter(items, descr_to_dtype(description), len(items)).reshape(shape)


def _reduce_bits(bits: np.random.BitGenerator) -> list[Any]:
    seeds = bits.seed_seq  # what `spawn` draws on
    return [bits.state, seeds.state if isinstance(seeds, np.random.SeedSequence) else None]


def _rebuild_bits(fields: list[Any]) -> Any:
    state, seeds = fields
    bits = getattr(np.random, state["bit_generator"])(np.random.SeedSequence(**seeds) if seeds else 0)
    bits.state = state
    return bits


def _rebuild_legacy(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState(_rebuild_bits([state, None]))
    generator.set_state(state)
    return generator


def _register_scalar(cls: type[Any]) -> None:
    def rebuild(reduced: Memory | list[Any]) -> Any:
        scalar = _rebuild_array(reduced)[()]
        return scalar if type(scalar) is cls else cls(scalar)  # two C types may share a dtype

    register(
        cls,
        lambda value: _reduce_array(np.asarray(value)),
        rebuild,
        tag=f"numpy.{cls.__name__}",
        immutable=cls is not np.void,  # a row of a structured array is a view of it
    )


register(np.ndarray, _reduce_array, _rebuild_array, tag="numpy.ndarray", flat=True)
for scalar in set(np.sctypeDict.values()) - {np.object_, np.str_, np.bytes_}:
    _register_scalar(scalar)
register(np.str_, str.__str__, np.str_, tag="numpy.str_", immutable=True)
register(np.bytes_, lambda value: bytes(memoryview(value)), np.bytes_, tag="numpy.bytes_", immutable=True)
for name in BIT_GENERATORS:
    register(getattr(np.random, name), _reduce_bits, _rebuild_bits, tag=f"numpy.{name}")
register(np.random.Generator, lambda value: value.bit_generator, np.random.Generator, tag="numpy.Generator")
register(np.random.RandomState, lambda value: value.get_state(legacy=False), _rebuild_legacy, tag="numpy.RandomState")
