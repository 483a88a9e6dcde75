"""Set a library up once the user's code has imported it, so that we never have to import it ourselves."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_waiting: dict[str, dict[str, Callable[[ModuleType], None]]] = {}


def after_import(name: str, purpose: str, action: Callable[[ModuleType], None]) -> None:
    """Call `action` with the module: now if it is loaded, else when it is. A later action for a purpose wins."""
    if name in sys.modules:
        action(sys.modules[name])
        return
    _waiting.setdefault(name, {})[purpose] = action
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _waiting else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            for action in _waiting.pop(module.__name__, {}).values():
                action(module)

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


_FINDER = _Finder()
