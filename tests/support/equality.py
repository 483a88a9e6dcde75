"""A stricter equality than `==`, for checking what was stored or resumed."""

import random
import struct
import sys

import numpy as np


def exact(value):
    """A stand-in that compares equal only if types, key order and every bit agree."""
    cls = type(value)
    torch = sys.modules.get("torch")
    if isinstance(value, float):
        content = struct.pack("d", value)
    elif isinstance(value, dict):
        content = [(exact(key), exact(item)) for key, item in value.items()]
    elif isinstance(value, list | tuple):
        content = [exact(item) for item in value]
    elif isinstance(value, set | frozenset):
        content = sorted(repr(exact(member)) for member in value)
    elif isinstance(value, np.ndarray | np.generic):
        content = value.dtype, value.shape, exact(value.tolist()) if value.dtype.hasobject else value.tobytes()
    elif isinstance(value, random.Random):
        content = value.getstate()
    elif torch and isinstance(value, torch.Tensor):
        data = value.detach().to_dense().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
        content = value.dtype, value.shape, value.layout, value.requires_grad, data.numpy().tobytes()
    else:
        content = repr(value)
    return cls, content
