"""One function for each tool on each workload. Each runs in a process of its own, and imports only its own tool."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


def hide(*packages: str) -> None:
    """As if they were not installed. A tool that does not need them would still lose time importing them."""

    class Finder(PathFinder):
        @classmethod
        def find_spec(cls, name: str, *where: Any) -> ModuleSpec | None:
            return None if name in packages else super().find_spec(name, *where)

    sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
