"""Exports that load on first use, because Airflow imports a DAG file again and again."""

import re
import sys
from collections.abc import Callable
from importlib import import_module

from airflow_pipeplugin.collector import collector_paused

_EXPORT = re.compile(r"^from ([\w.]+) import (\w+) as \2$", re.MULTILINE)


def lazy_exports(package: str) -> tuple[list[str], Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__all__`, `__getattr__` and `__dir__`, from the imports in its `__init__.pyi`."""
    module = sys.modules[package]
    with open(f"{module.__path__[0]}/__init__.pyi", encoding="utf-8") as stub:
        homes = {name: home for home, name in _EXPORT.findall(stub.read())}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with collector_paused():
            value = getattr(import_module(homes[name]), name)
        setattr(module, name, value)
        return value

    return sorted(homes), load, lambda: sorted({*vars(module), *homes})
