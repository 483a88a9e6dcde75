"""Reaching a spawned worker, which shares no memory with its parent and cannot import a DAG file."""

import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from io import BytesIO
from types import ModuleType
from typing import Any

from airflow_pipeplugin.workers.server import Role


class Shipped:
    """A role that is pickled as the process starts, the only time at which locks and queues can be."""

    def __init__(self, role: Role | bytes) -> None:
        self._role = role

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        for name, module in list(sys.modules.items()):
            if _is_loose(name, module):
                cloudpickle.register_pickle_by_value(module)
        pickler_for(spawned=True)(file := BytesIO()).dump(self._role)
        return Shipped, (file.getvalue(),)

    def open(self) -> Role:
        """Unpickle it, once the worker is able to report a failure."""
        role: Role = pickle.loads(self._role) if isinstance(self._role, bytes) else self._role
        return role


def pickler_for(*, spawned: bool) -> type[pickle.Pickler]:
    """Classes that were shipped by value have no name to be pickled by."""
    if not spawned:
        return pickle.Pickler
    from airflow_pipeplugin.workers import by_value

    return by_value.Pickler


@contextmanager
def main_hidden() -> Iterator[None]:
    """Keep the child from importing the main module again, which may be Airflow or an unguarded script."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _is_loose(name: str, module: object) -> bool:
    """Whether a module was loaded from a file that its name does not lead to."""
    fields = vars(module) if type(module) is ModuleType else {}
    if "." in name or "__path__" in fields or fields.get("__name__") != name or name in sys.stdlib_module_names:
        return False
    if not str(fields.get("__file__")).endswith(".py"):
        return False
    spec = PathFinder.find_spec(name)
    return spec is None or spec.origin != fields["__file__"]
