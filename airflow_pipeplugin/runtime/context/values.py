"""The values that a task declares with `ctx.resume` and `ctx.keep`."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from airflow_pipeplugin.runtime.context.inplace import NothingToLoadInto, Restorer, make_room, rough_size, save
from airflow_pipeplugin.state import codec

SMALL_BYTES = 4 << 20

Saved = dict[str, dict[str, Any]]  # for each name: its "value", and whether it still names the "declared" object


class Values:
    def __init__(self, allow_pickle: bool) -> None:
        self.namespace = SimpleNamespace()
        self._declared: dict[str, Any] = {}
        self._allow_pickle = allow_pickle

    def declare(self, initial: Mapping[str, Any], saved: Mapping[str, Any]) -> None:
        """A new name gets its `saved` value, if it has one. A name that is declared again keeps its value."""
        values = vars(self.namespace)
        earlier = {name: entry for name, entry in saved.items() if name in initial or not entry["declared"]}
        earlier = {name: entry for name, entry in earlier.items() if name not in values}
        earlier |= {name: entry for name, entry in self.save().items() if name in initial}
        for name, value in initial.items():
            if rough_size(storable := save(value)) <= SMALL_BYTES:  # fail now, rather than at the first commit
                codec.encode(storable, name=name, allow_pickle=self._allow_pickle)
        self._declared.update(initial)
        values.update(initial)
        self._put_back(earlier, final=False)

    def save(self) -> Saved:
        return {
            name: {"value": save(value), "declared": name in self._declared and value is self._declared[name]}
            for name, value in vars(self.namespace).items()
        }

    def restore(self, saved: Saved, *, final: bool) -> None:
        """Leaves `saved` as it is. Unless it is `final`, a value with no object to load it into is passed over."""
        for name in vars(self.namespace).keys() - saved.keys():
            delattr(self.namespace, name)
        self._put_back(saved, final=final)

    def _put_back(self, saved: Saved, *, final: bool) -> None:
        values, restorer = vars(self.namespace), Restorer()
        for name in sorted(saved, key=lambda name: not saved[name]["declared"]):
            try:
                values[name] = self._restore(name, saved[name], restorer)
            except NothingToLoadInto:
                if final:
                    raise TypeError(
                        f"cannot restore {name}: it was saved by its state_dict(), and there is no such object to "
                        f"load that into. Build it before the loop, and pass it as ctx.resume({name}=...)"
                    ) from None

    def _restore(self, name: str, entry: dict[str, Any], restorer: Restorer) -> Any:
        def copy() -> Any:
            return codec.copy(entry["value"], name=name, allow_pickle=self._allow_pickle)

        current, declared = vars(self.namespace).get(name), self._declared.get(name)
        if entry["declared"]:
            make_room(declared)
            return restorer.restore(declared, copy())
        if current is declared:  # the task moved on to another object, so the declared one must stay as it is
            try:
                return restorer.restore(None, copy())
            except NothingToLoadInto:
                pass
        return restorer.restore(current, copy())
