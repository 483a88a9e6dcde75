"""A task's memory: the values that it has declared, its folders and the global generators."""

import zlib
from collections.abc import Iterable, Mapping
from time import monotonic
from typing import Any

from airflow_pipeplugin.runtime.context.values import Values
from airflow_pipeplugin.runtime.folders import Folders
from airflow_pipeplugin.state import codec
from airflow_pipeplugin.state.errors import UnstorableError
from airflow_pipeplugin.state.journal import PATIENCE
from airflow_pipeplugin.workers.seeds import capture_globals, restore_globals

KEPT = "kept"
SMALL_SNAPSHOT = 1 << 20  # in bytes. A larger one is a file of its own, and not part of each commit.

# The memory as it was at some moment: its encoded "data" or the "file" that holds it, and the files that it "needs".
Snapshot = dict[str, Any]


def draws() -> dict[str, int]:
    """A checksum of each global generator's state."""
    return {name: zlib.crc32(repr(state).encode()) for name, state in capture_globals().items()}


class Memory:
    def __init__(self, folders: Folders, allow_pickle: bool) -> None:
        self.folders, self.allow_pickle = folders, allow_pickle
        self.values: dict[str, Values] = {}
        self.is_small = True  # as of the last snapshot
        self._rested_at = 0.0

    def declare(self, key: str, initial: Mapping[str, Any], saved: Mapping[str, Any]) -> Values:
        values = self.values.setdefault(key, Values(self.allow_pickle))
        values.declare(initial, saved)
        return values

    def by_name(self) -> dict[str, object]:
        return {name: value for values in self.values.values() for name, value in vars(values.namespace).items()}

    def holds(self, saved: dict[str, Any]) -> bool:
        """Whether the values are just those, and there are no folders."""
        now = {key: values.save() for key, values in self.values.items()}
        one, other = (codec.encode(each, allow_pickle=self.allow_pickle) for each in (now, saved["values"]))
        return one == other and not saved["folders"]

    def counters(self) -> dict[tuple[str, str], int]:
        """The whole numbers among the values, by namespace and name."""
        named = ((key, *item) for key, values in self.values.items() for item in vars(values.namespace).items())
        return {(key, name): value for key, name, value in named if type(value) is int}

    def save(self) -> dict[str, Any]:
        """It shares memory with the task's objects."""
        return {
            "values": {key: values.save() for key, values in self.values.items()},
            "folders": self.folders.save(),
            "generators": capture_globals(),
        }

    def restore(self, saved: dict[str, Any], *, final: bool = False) -> None:
        for key in self.values.keys() & saved["values"].keys():
            self.values[key].restore(saved["values"][key], final=final)
        self.folders.restore(saved["folders"])
        if saved["generators"]:
            restore_globals(saved["generators"])

    def can_afford_snapshot(self) -> bool:
        return self.is_small or monotonic() >= self._rested_at

    def snapshot(self) -> Snapshot | None:
        """A copy that later changes leave alone, or None if there can be none just now."""
        started = monotonic()
        if self.folders.file_in_use():
            return None
        try:
            data = codec.encode(self.save(), allow_pickle=self.allow_pickle)
        except UnstorableError:  # a commit reports it, if it is still there by then
            return None
        self.is_small = len(data) <= SMALL_SNAPSHOT and not self.folders.needed
        self._rested_at = started + PATIENCE * (monotonic() - started)
        return {"data": data, "needs": sorted(self.folders.needed)}

    def store(self, snapshots: Iterable[Snapshot]) -> None:
        """Move the large ones to files, as a commit is about to name them."""
        for snapshot in snapshots:
            if len(snapshot.get("data", b"")) > SMALL_SNAPSHOT:
                snapshot["file"] = self.folders.store(snapshot["data"], "snapshot")[0]
                snapshot["needs"] = [*snapshot["needs"], snapshot["file"]]
                del snapshot["data"]

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        data = snapshot.get("data") or self.folders.read(snapshot["file"])
        self.restore(codec.decode(data, allow_pickle=self.allow_pickle, unbuilt=True))
