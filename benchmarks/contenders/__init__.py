"""One function for each tool on each workload. Each runs in a process of its own, and imports only its own tool."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_hidden: set[str] = set()


class _Finder(PathFinder):
    @classmethod
    def find_spec(cls, name: str, *where: Any) -> ModuleSpec | None:
        return None if name in _hidden else super().find_spec(name, *where)


def hide(*packages: str) -> None:
    """As if they were not installed. A tool that does not need them would still lose time importing them."""
    _hidden.update(packages)
    sys.meta_path[:] = [_Finder if finder is PathFinder else finder for finder in sys.meta_path]
