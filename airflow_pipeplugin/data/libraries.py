"""`isinstance` for the types of torch and numpy, without importing them: no such value exists until someone has."""

import sys
from typing import Any


def is_instance(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_torch(value: Any, name: str, *, exactly: bool = False) -> bool:
    """Whether the value is an instance of this class of `torch.utils.data`."""
    kind = getattr(sys.modules.get("torch.utils.data"), name, None)
    return kind is not None and (type(value) is kind if exactly else isinstance(value, kind))
