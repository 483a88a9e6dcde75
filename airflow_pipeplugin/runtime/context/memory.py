"""All that a task has declared: its namespaces, its folders and the global generators."""

from collections.abc import Mapping
from typing import Any

from airflow_pipeplugin.runtime.context.values import Values
from airflow_pipeplugin.runtime.folders import Folders
from airflow_pipeplugin.state import codec
from airflow_pipeplugin.state.errors import UnstorableError
from airflow_pipeplugin.workers.seeds import capture_globals, restore_globals

KEPT = "kept"

Counters = dict[tuple[str, str], int]  # the whole numbers among the values, by namespace and name


class Memory:
    def __init__(self, folders: Folders, allow_pickle: bool) -> None:
        self.folders, self.allow_pickle = folders, allow_pickle
        self.values: dict[str, Values] = {}
        self._marked: set[tuple[str, str]] = set()

    def declare(self, key: str, initial: Mapping[str, Any]) -> Values:
        values = self.values.setdefault(key, Values(self.allow_pickle))
        values.declare(initial)
        return values

    def save(self) -> dict[str, Any]:
        return {
            "values": {key: values.save() for key, values in self.values.items()},
            "folders": self.folders.save(),
            "generators": capture_globals(),
        }

    def restore(self, saved: dict[str, Any], *, final: bool = True) -> None:
        for key in self.values.keys() & saved["values"].keys():
            self.values[key].restore(saved["values"][key], final=final)
        if "folders" in saved:
            self.folders.restore(saved["folders"])
        restore_globals(saved["generators"])

    def mark(self) -> bytes:
        """The generators and the small values: what code that a retry runs again needs to take the same path."""
        mark = {"values": {key: values.save_small() for key, values in self.values.items()}}
        try:
            return codec.encode({**mark, "generators": capture_globals()}, allow_pickle=self.allow_pickle)
        except UnstorableError:  # a commit reports it, if it is still there by then
            return codec.encode({"values": {}, "generators": capture_globals()})

    def go_to_mark(self, mark: bytes) -> None:
        saved = codec.decode(mark, allow_pickle=self.allow_pickle)
        self._marked = {(key, name) for key, values in saved["values"].items() for name in values}
        self.restore(saved, final=False)

    def counters(self) -> Counters:
        named = ((key, *item) for key, values in self.values.items() for item in vars(values.namespace).items())
        return {(key, name): value for key, name, value in named if type(value) is int}

    def has_replayed(self, counters: Counters) -> bool:
        """Whether the code since the last mark has brought the counters to where it did the first time."""
        current = self.counters()
        return all(current.get(name) == counters[name] for name in self._marked & counters.keys())
