"""Nested dicts to and from `{path: leaf}`."""

from collections.abc import Iterator, Mapping
from typing import Any

Path = tuple[Any, ...]


def flatten(state: Any) -> dict[Path, Any]:
    """Descends into non-empty dicts. All else is a leaf; if the root is one, its path is `()`."""
    return dict(_leaves(state, ()))


def unflatten(flat: Mapping[Path, Any]) -> Any:
    """The inverse of `flatten`."""
    root: dict[Any, Any] = {}
    branches: dict[Path, dict[Any, Any]] = {(): root}

    def branch(path: Path) -> dict[Any, Any]:
        if path in flat:
            raise ValueError(f"The path {path!r} is a leaf, yet other paths lead through it.")
        if path not in branches:
            branches[path] = branch(path[:-1])[path[-1]] = {}
        return branches[path]

    for path, leaf in flat.items():
        if not isinstance(path, tuple):
            raise TypeError(f"A path is a tuple of keys, such as ({path!r},), not {type(path).__name__}.")
        if path:
            branch(path[:-1])[path[-1]] = leaf
    return flat.get((), root)


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict) and value:
        for key, child in value.items():
            yield from _leaves(child, (*path, key))
    else:
        yield path, value
