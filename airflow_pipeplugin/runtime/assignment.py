"""What one unit is to be run on: the versions of its inputs, and the fingerprint of all that."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.model import CompiledJob
from airflow_pipeplugin.plan.paths import is_template
from airflow_pipeplugin.runtime.blobs import Blobs, Param, Stored, StoredHistory, Version
from airflow_pipeplugin.runtime.fingerprint.reach import digest
from airflow_pipeplugin.runtime.fingerprint.task import PARAMS_IN_PATHS, Fingerprint, inputs_only_for_workers
from airflow_pipeplugin.runtime.folders import Folders
from airflow_pipeplugin.runtime.host import Host
from airflow_pipeplugin.runtime.workspace import RunFolder, Unit, WorkspaceError


class Assignment:
    def __init__(self, compiled: CompiledJob, folder: RunFolder, host: Host, unit: Unit) -> None:
        self.compiled, self.folder, self.host, self.unit = compiled, folder, host, unit
        self.task = task = compiled.tasks[unit.task]
        self.record = folder.started()
        self.phases = compiled.phases(task)
        self.phase = unit.phase or compiled.last_phase(task)
        self.blobs = Blobs(
            folder, compiled.plan, self.record, Folders(), allow_pickle=compiled.allow_pickle, lenient=task.always
        )
        self.home = self.blobs.home(unit)
        self.takes_context = any(call.takes_context for call in compiled.calls(task))
        self._inputs = {blob.name: found for blob in task.inputs if (found := self._find(blob)) is not None}

    @cached_property
    def epoch(self) -> int:
        """0 in init; after the epochs, how many there were."""
        if self.unit.epoch or self.task.group == "init":
            return self.unit.epoch
        return self.folder.epochs(self.compiled.plan, self.record)

    @cached_property
    def carried(self) -> Stored | None:
        """What this task handed over in the epoch before."""
        if self.unit.epoch < 2 or not self.takes_context:
            return None
        before = Unit(self.unit.task, self.unit.epoch - 1)
        entry = self.blobs.result(before).get("handover")
        return entry and Stored(entry, before)

    def render(self, text: str) -> str:
        return self.host.render(text) if is_template(text) else text

    def load_inputs(self) -> dict[str, Any]:
        return _Inputs(
            (name, StoredHistory(found, self.blobs) if isinstance(found, list) else self.blobs.load(found))
            for name, found in self._inputs.items()
        )

    def earlier_phases(self) -> Mapping[str, Sequence[Any]]:
        return _EarlierPhases(self)

    def handovers(self, phase: str) -> list[Stored]:
        shards = range(self.task.shards) if dict(self.phases)[phase] else [None]
        units = [Unit(self.unit.task, self.unit.epoch, phase, shard) for shard in shards]
        return [Stored(self.blobs.result(unit)["handover"], unit) for unit in units]

    def phases_before(self) -> list[str]:
        names = [name for name, _ in self.phases]
        return [name for name in names[: names.index(self.phase)] if name]

    def first_phase(self) -> list[Unit]:
        """The unit that froze this one's input, if another did."""
        return [Unit(self.unit.task, self.unit.epoch, phase) for phase in self.phases_before()[:1]]

    def fingerprint(self, code: Fingerprint) -> Fingerprint:
        known = dict(code)
        for name, found in self._inputs.items():
            if isinstance(found, list):
                known[f"the history of {name}"] = f"{len(found)} epochs ({digest(' '.join(map(str, found)))})"
            else:
                known[f"the {'param' if isinstance(found, Param) else 'blob'} {name}"] = str(found)
        for path in filter(is_template, (*self.task.pipe.sources, self.task.pipe.sink)):
            known[f"the path {path}"] = digest(self.render(path))
        if self.takes_context:
            known |= {"the run's date": self.record.logical_date, "the epoch": str(self.epoch)}
            if PARAMS_IN_PATHS in code:
                known |= {f"the param {name}": str(Param(value)) for name, value in self.record.params.items()}
        for name in inputs_only_for_workers(self.compiled, self.task):
            known.pop(f"the param {name}", None)
            known.pop(f"the blob {name}", None)
        if self.carried:
            known["what the epoch before kept"] = str(self.carried)
        if self.phase:
            known["the number of shards"] = str(self.task.shards)
        for phase in self.phases_before()[-1:]:
            known[f"the result of {phase}"] = digest(" ".join(map(str, self.handovers(phase))))
        return known

    def _find(self, blob: pb.Input) -> Version | list[Version] | None:
        if blob.history:
            return self.blobs.find_history(blob, self.unit.epoch)
        version = self.blobs.find(blob, self.unit.epoch)
        if version is None and not blob.optional and not blob.carried:
            raise WorkspaceError(f"{self.unit} needs the blob {blob.name!r}, which no finished task has written")
        return version


class _Inputs(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise KeyError(f"the blob {name!r} is not an input of this task; add a parameter of that name")


class _EarlierPhases(Mapping[str, Sequence[Any]]):
    """Reads only what is asked for: a shard has no use for every other shard's hashes."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment

    def __getitem__(self, phase: str) -> Sequence[Any]:
        if phase not in self._assignment.phases_before():
            raise KeyError(phase)
        return StoredHistory(self._assignment.handovers(phase), self._assignment.blobs)

    def __iter__(self) -> Iterator[str]:
        return iter(self._assignment.phases_before())

    def __len__(self) -> int:
        return len(self._assignment.phases_before())
