"""Finds the version of a blob that a reader is due, and loads it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

from airflow_pipeplugin.data.dataset import datasets_relative_to
from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.model import History, own_workspace
from airflow_pipeplugin.runtime.fingerprint.reach import digest
from airflow_pipeplugin.runtime.folders import Folders
from airflow_pipeplugin.runtime.workspace import RedoError, Result, RunFolder, RunRecord, Unit, WorkspaceError
from airflow_pipeplugin.state import codec
from airflow_pipeplugin.state.errors import DamagedError


@dataclass(frozen=True)
class Stored:
    """A version in a file, which `unit` wrote; or, without one, an input of the run."""

    entry: dict[str, Any]  # file, digest and perhaps a preview
    unit: Unit | None = None

    def __str__(self) -> str:
        preview = self.entry.get("preview")
        return f"{preview} ({self.entry['digest']})" if isinstance(preview, (int, float)) else self.entry["digest"]


@dataclass(frozen=True)
class Param:
    value: Any

    def __str__(self) -> str:
        text = json.dumps(self.value)
        return text if len(text) <= 80 else f"{text[:60]}... ({digest(text)})"


Version = Stored | Param


class Blobs:
    """A run's blobs as one reader sees them. A `lenient` one passes over writers that have not finished."""

    def __init__(
        self,
        folder: RunFolder,
        plan: pb.Plan,
        record: RunRecord,
        folders: Folders,
        *,
        allow_pickle: bool,
        lenient: bool,
    ) -> None:
        self.folder, self.plan, self.record, self.folders = folder, plan, record, folders
        self.allow_pickle, self.lenient = allow_pickle, lenient
        self._tasks = {task.id: task for task in (*plan.tasks, *plan.stops)}

    def find(self, blob: pb.Input, epoch: int) -> Version | None:
        for writer in blob.writers:
            if version := self._written_by(writer, blob.name, self._epoch_of(writer, epoch)):
                return version
        return None

    def find_history(self, blob: pb.Input, epoch: int) -> list[Version]:
        found = (
            self._written_by(writer, blob.name, each)
            for writer in blob.writers[:1]
            for each in range(1, self._epoch_of(writer, epoch) + 1)
        )
        return [version for version in found if version]

    def result(self, unit: Unit) -> Result:
        result = self.folder.result(unit)
        if result is None:
            raise WorkspaceError(
                f"{unit} has not finished, as far as {self.folder.storage.url} shows. If it was cleared, let it finish "
                "first. If Airflow shows it as finished, the workspace is not shared between the machines"
            )
        return result

    def home(self, unit: Unit) -> RunFolder:
        """The run's folder in the workspace that holds this unit's files."""
        return self.folder.on(own_workspace(self.plan, self._tasks[unit.task]))

    def load(self, version: Version, *, unbuilt: bool = False) -> Any:
        """A copy that the caller owns."""
        if isinstance(version, Param):
            return json.loads(json.dumps(version.value))
        unit, name = version.unit, version.entry["file"]
        home = self.home(unit) if unit else self.folder
        storage = home.unit(unit) if unit else home.storage
        try:
            with datasets_relative_to(home.workspace), self.folders.fetching_from(storage):
                return codec.decode(storage.view(name), allow_pickle=self.allow_pickle, unbuilt=unbuilt)
        except (FileNotFoundError, DamagedError) as error:
            reason = f"{storage.url}/{name} is {'damaged' if isinstance(error, DamagedError) else 'missing'}"
            raise (RedoError(unit, reason) if unit else WorkspaceError(f"{reason}; give the input again")) from error

    def _epoch_of(self, writer: pb.Writer, epoch: int) -> int:
        if writer.kind != pb.Writer.LAST:
            return epoch - (writer.kind == pb.Writer.PREVIOUS)
        last = self.folder.last_epoch(self.plan, self.record)
        return self.folder.latest_finished([writer.task], last) if self.lenient else last

    def _written_by(self, writer: pb.Writer, name: str, epoch: int) -> Version | None:
        if writer.kind == pb.Writer.PARAM:
            return Param(self.record.params[name]) if name in self.record.params else None
        if writer.kind == pb.Writer.EXTERNAL:
            return Stored(self.record.inputs[name]) if name in self.record.inputs else None
        in_epochs = self._tasks[writer.task].group == "epoch"
        if in_epochs and epoch < 1:
            return None
        unit = Unit(writer.task, epoch if in_epochs else 0)
        result = self.folder.result(unit) if self.lenient else self.result(unit)
        return Stored(result["blobs"][name], unit) if result and name in result["blobs"] else None


class StoredHistory(History[Any]):
    """Loads a value each time that it is asked for one, so that a long history of models takes no memory."""

    def __init__(self, versions: Sequence[Version], blobs: Blobs) -> None:
        self._versions, self._blobs = versions, blobs

    def __len__(self) -> int:
        return len(self._versions)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self._load(version) for version in self._versions[index]]
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is outside a history of {len(self)} epochs")
        return self._load(self._versions[index])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (list, tuple, History)) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<History of {len(self)} epochs>"

    def _load(self, version: Version) -> Any:
        if isinstance(version, Stored) and version.entry.get("whole"):
            return version.entry["preview"]
        return self._blobs.load(version)


def _as_list(values: Any) -> Any:
    """What a history becomes when a task returns it."""
    return list(values)


codec.register(StoredHistory, _as_list, _as_list, tag="History")
