"""torch's tensors and generators. This module loads only once one of them is met."""

import ctypes
from typing import Any

import torch

from airflow_pipeplugin.state.errors import UnstorableError
from airflow_pipeplugin.state.kinds.registry import Memory, register


def _bytes_of(dense: torch.Tensor) -> memoryview:
    """The memory of a contiguous tensor on the CPU. `numpy()` lacks bfloat16, and would forbid a later `resize_`."""
    buffer: Any = (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())
    buffer.owner = dense  # keeps the memory alive
    return memoryview(buffer).cast("B") if dense.nbytes else memoryview(bytearray())


def _reduce(tensor: torch.Tensor) -> Memory | list[Any]:
    if tensor.layout == torch.sparse_coo:  # such as the gradient of an embedding
        return [tensor._indices(), tensor._values(), list(tensor.shape), tensor.is_coalesced(), tensor.requires_grad]
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
        raise UnstorableError("a tensor that is quantized, nested, compressed or without data")
    # Kernels can round differently in another memory format, so the order of the strides is kept.
    order = list(range(tensor.dim()))
    if not tensor.is_contiguous():
        order.sort(key=tensor.stride, reverse=True)
    data = _bytes_of(tensor.detach().permute(order).resolve_conj().resolve_neg().contiguous().cpu())
    layout = [str(tensor.dtype).removeprefix("torch."), list(tensor.shape), order, str(tensor.device)]
    return Memory([*layout, tensor.requires_grad], data if tensor.is_cpu else data.toreadonly())


def _rebuild(reduced: Memory | list[Any]) -> torch.Tensor:
    if not isinstance(reduced, Memory):
        indices, values, shape, coalesced, requires_grad = reduced
        sparse = torch.sparse_coo_tensor(indices, values, shape, is_coalesced=coalesced, check_invariants=True)
        return sparse.requires_grad_(requires_grad)
    dtype, shape, order, device, requires_grad = reduced.layout
    tensor = torch.empty_permuted(shape, order, dtype=getattr(torch, dtype), device="cpu")
    _bytes_of(tensor.permute(order))[:] = reduced.data
    return tensor.to(_present(device)).requires_grad_(requires_grad)


def _present(name: str) -> torch.device:
    """The device if this machine has it, else the CPU: a task on another node may read what a GPU made."""
    device = torch.device(name)
    if device.type != "cpu" and (device.index or 0) < torch.get_device_module(device).device_count():
        return device
    return torch.device("cpu")


def _rebuild_parameter(reduced: Memory | list[Any]) -> torch.Tensor:
    tensor = _rebuild(reduced)
    return torch.nn.Parameter(tensor, tensor.requires_grad)


register(torch.Tensor, _reduce, _rebuild, tag="torch.Tensor", flat=True)
register(torch.nn.Parameter, _reduce, _rebuild_parameter, tag="torch.Parameter", flat=True)
register(torch.Size, list, torch.Size, tag="torch.Size", immutable=True)
register(
    torch.Generator,
    lambda generator: [str(generator.device), generator.get_state()],
    lambda fields: torch.Generator(fields[0]).set_state(fields[1]),
    tag="torch.Generator",
)
