"""Where a run keeps what, and the plain records that can be read without the user's code."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import xxhash

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.model import STOP
from airflow_pipeplugin.plan.printer import print_plan
from airflow_pipeplugin.state.journal import Journal
from airflow_pipeplugin.state.storage import Storage

FORMAT = 1
Workspace = str | os.PathLike[str] | Storage
Result = dict[str, Any]  # what a finished task left: see `runtime.outputs`


class WorkspaceError(RuntimeError):
    """The workspace does not hold what it should."""


class RedoError(WorkspaceError):
    """What a finished unit left cannot be used, so that unit must run afresh."""

    def __init__(self, unit: Unit, reason: str) -> None:
        super().__init__(unit, reason)
        self.unit, self.reason = unit, reason

    def __str__(self) -> str:
        return f"{self.reason}. Clear {self.unit} and the tasks after it, so that they run afresh"


def local_workspace(workspace: Workspace | None = None) -> Workspace:
    """The workspace of a command or a run outside Airflow."""
    return workspace or os.environ.get("PIPEPLUGIN_WORKSPACE") or ".pipeplugin"


def safe_name(name: str) -> str:
    """A file name that no other name maps to, even where case is ignored."""
    plain = _plain(name)
    if name and plain == name:
        return name
    return f"{plain}~{xxhash.xxh3_128_hexdigest(name.encode(errors='surrogatepass'))[:20]}"


@dataclass(frozen=True, order=True)
class Unit:
    """What has a journal and is retried alone: a task in one epoch, or one phase or shard of it.

    The last phase of a sharded task is the task's own unit, with no phase.
    """

    task: str
    epoch: int = 0  # 0 outside the epochs
    phase: str = ""
    shard: int | None = None

    @property
    def whole(self) -> Unit:
        return Unit(self.task, self.epoch)

    def __str__(self) -> str:
        shard = "" if self.shard is None else f"[{self.shard}]"
        return f"{self.task}{self.phase and '.'}{self.phase}{shard}" + (f" (epoch {self.epoch})" if self.epoch else "")


@dataclass(kw_only=True)
class RunRecord:
    """`run.json`. Times are seconds since 1970."""

    format: int = FORMAT
    job: str
    dag_id: str
    group_id: str
    run_id: str
    logical_date: str
    started: float
    finished: float | None = None
    max_epochs: int
    params: dict[str, Any]
    overrides: dict[str, Any]  # the params and the number of epochs that the run was given, rather than the job
    inputs: dict[str, dict[str, Any]]
    warnings: list[dict[str, Any]]  # code, message, file, line


@dataclass(kw_only=True)
class Attempt:
    """The note of one attempt at a unit. One that was killed stays "running", with an `updated` that grows old."""

    unit: Unit
    generation: int
    attempt: int
    started: float
    updated: float
    outcome: str = "running"  # then "success" or "failed"
    error: str | None = None
    progress: dict[str, Any] | None = None  # records, rejected, fraction (or None)
    resumed: dict[str, Any] | None = None  # the progress that it began from, and the seconds of work that this saved
    started_over: str | None = None  # why earlier progress was dropped
    rejected: list[dict[str, Any]] = field(default_factory=list)  # the first few that it met: file, line, cause, record


class RunFolder:
    """`<workspace>/<dag id>[@<group id>]/runs/<run id>`. Making one touches no storage."""

    def __init__(self, workspace: Workspace, dag_id: str, group_id: str, run_id: str) -> None:
        self.workspace = Storage.at(workspace)
        self.dag_id, self.group_id, self.run_id = dag_id, group_id, run_id
        self._home = self.workspace / (safe_name(dag_id) + (f"@{safe_name(group_id)}" if group_id else ""))
        self.storage = self._home / "runs" / safe_name(run_id)

    @classmethod
    def find(
        cls, workspace: Workspace, *, dag_id: str | None = None, run_id: str | None = None, instances: bool = False
    ) -> Iterator[Self]:
        """The runs that a workspace holds. `instances` adds those of a job in a loop, named as `<run id>[3]`."""
        root = Storage.at(workspace)
        for home in root.list():
            if dag_id is None or home.partition("@")[0] == safe_name(dag_id):
                runs = root / home / "runs"
                names = runs.list() if run_id is None or instances else [safe_name(run_id)]
                prefix = _plain(run_id or "").rstrip("-")
                for record in (_read_record(runs / name) for name in names if name.startswith(prefix)):
                    if record and run_id in (None, record.run_id, re.sub(r"(\[\d+])+$", "", record.run_id)):
                        yield cls(root, record.dag_id, record.group_id, record.run_id)

    def on(self, workspace: Workspace | None) -> RunFolder:
        """The same run in a node's own workspace, if it has one."""
        return RunFolder(workspace, self.dag_id, self.group_id, self.run_id) if workspace else self

    def record(self) -> RunRecord | None:
        """None until the run has been started."""
        return _read_record(self.storage)

    def started(self) -> RunRecord:
        if record := self.record():
            return record
        raise WorkspaceError(
            f"{self.storage.url} does not hold the run that was started. Either the workspace is not shared between "
            "the machines that run this job's tasks (put it on a shared disk or in an object store), or it was "
            "deleted (clear the whole run)"
        )

    def write_record(self, record: RunRecord) -> None:
        self._update("run.json", _as_json(record, indent=2))

    def plan(self) -> pb.Plan:
        return pb.Plan.FromString(self.storage.read("plan.pb"))

    def write_plan(self, plan: pb.Plan) -> None:
        self._update("plan.pb", plan.SerializeToString(deterministic=True))
        self._update("plan.txt", print_plan(plan).encode(), durable=False)

    def _update(self, name: str, data: bytes, *, durable: bool = True) -> None:
        """A resume mostly finds the same bytes, and is then spared the syncs."""
        with suppress(FileNotFoundError):
            if self.storage.read(name) == data:
                return
        self.storage.write(name, data, durable=durable)

    def memory(self, task_id: str) -> Storage:
        """What a task remembers across the runs of this DAG."""
        return self._home / "memory" / safe_name(task_id)

    def unit(self, unit: Unit) -> Storage:
        storage = self.storage / "tasks" / safe_name(unit.task)
        if unit.epoch:
            storage /= str(unit.epoch)
        if unit.phase:
            storage /= f"phases/{unit.phase}" + ("" if unit.shard is None else f".{unit.shard}")
        return storage

    def result(self, unit: Unit) -> Result | None:
        """None unless the unit's latest attempt finished."""
        return Journal.read_result(self.unit(unit))

    def clear(self, unit: Unit) -> None:
        """Void a finished unit's result, so that it runs afresh."""
        Journal(self.unit(unit), round="cleared").close()

    def delete(self) -> None:
        """Delete all that the run stores, in its nodes' workspaces too, and nothing else."""
        nodes = self.plan().nodes if self.storage.exists("plan.pb") else ()
        for storage in [*(self.on(node.workspace).storage for node in nodes if node.workspace), self.storage]:
            for name in ("tasks", "inputs", "stopped", "attempts"):
                storage.delete_tree(name)
            storage.delete("plan.txt", "plan.pb", "run.json")  # last, so that a half-deleted run is still found
            if not storage.list():
                storage.delete_tree()

    def preview(self, entry: dict[str, Any]) -> Any:
        """Of a blob in a result: its number, its dataset's URL, or None."""
        url = entry.get("dataset")
        if url is None:
            return entry.get("preview")
        return url if url.startswith("/") or "://" in url else (self.workspace / url).url

    def write_attempt(self, note: Attempt) -> None:
        self.storage.write(
            f"attempts/{_attempt_prefix(note.unit)}/{note.generation:06}.json", _as_json(note), durable=False
        )

    def attempts(self, unit: Unit | None = None) -> list[Attempt]:
        """The notes of one unit or of the whole run, oldest first."""
        notes = self.storage / ("attempts" if unit is None else f"attempts/{_attempt_prefix(unit)}")
        found = []
        for data in notes.each(notes.read, [file.name for file in notes.walk()]):
            with suppress(ValueError):  # notes are not durable, so a power cut may tear one
                fields = json.loads(data)
                found.append(Attempt(**{**fields, "unit": Unit(**fields["unit"])}))
        return sorted(found, key=lambda note: note.started)

    def set_stopped(self, epoch: int, stopped: bool) -> None:
        """Record the stop conditions' verdict. A cleared run may reach another than before."""
        if stopped:
            self.storage.write(f"stopped/{epoch}", b"")
        else:
            self.storage.delete(f"stopped/{epoch}")

    def last_epoch(self, plan: pb.Plan, record: RunRecord) -> int:
        """The epoch after which the run stops, as far as is known."""
        if not any(task.group == "epoch" for task in plan.tasks):
            return 0
        return min([record.max_epochs, *map(int, self.storage.list("stopped") if plan.stops else ())])

    def latest_finished(self, task_ids: list[str], last: int) -> int:
        """The latest epoch, up to `last`, in which all these tasks finished; or 0."""
        begun = [int(name) for task in task_ids[:1] for name in self.unit(Unit(task)).list() if name.isdigit()]
        for epoch in sorted(begun, reverse=True):
            if epoch <= last and all(self.result(Unit(task, epoch)) is not None for task in task_ids):
                return epoch
        return 0

    def epochs(self, plan: pb.Plan, record: RunRecord) -> int:
        """How many epochs are finished. Those that a cleared run no longer reaches do not count."""
        tasks = [task.id for task in plan.tasks if task.group == "epoch"]
        return self.latest_finished(tasks, self.last_epoch(plan, record))


def unit_of(task: pb.Task, epoch: int | None) -> Unit:
    """A task's own unit. The epoch counts only for tasks that run in each."""
    return Unit(task.id, (epoch or 1) if task.group in ("epoch", STOP) else 0)


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9_.-]|^\.|\.$", "-", name.lower())[:80]


def _attempt_prefix(unit: Unit) -> str:
    parts = (safe_name(unit.task), unit.epoch or None, unit.phase or None, unit.shard)
    return "@".join(str(part) for part in parts if part is not None)


def _as_json(record: RunRecord | Attempt, indent: int | None = None) -> bytes:
    return json.dumps(record, default=vars, indent=indent).encode() + b"\n"


def _read_record(run: Storage) -> RunRecord | None:
    try:
        fields = json.loads(run.read("run.json"))
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError as error:
        raise WorkspaceError(f"{run.url}/run.json is damaged; delete it and start the run again") from error
    if not isinstance(fields, dict) or not {"format", "dag_id"} <= fields.keys():
        return None  # another tool's runs/*/run.json, in a folder of the user's
    if fields["format"] > FORMAT:
        raise WorkspaceError(
            f"{run.url} has format version {fields['format']}, and this release reads up to {FORMAT}: "
            "upgrade airflow-pipeplugin"
        )
    return RunRecord(**fields)
