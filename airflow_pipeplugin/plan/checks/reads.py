"""Matches what each task needs from outside with what the others surely write."""

import difflib
from collections.abc import Iterator, Set
from typing import NamedTuple

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.checks.flow import Flow
from airflow_pipeplugin.plan.findings import Finding

_SUGGESTIONS = 50  # each compares a name with all the others


class _Read(NamedTuple):
    task: pb.Task
    location: pb.Location
    blob: pb.Input
    doubt: pb.Step | None = None  # what may keep the task's own steps from writing it first


class Reads:
    """Takes the tasks in running order, and then gives the findings about missing and unused blobs."""

    def __init__(self, plan: pb.Plan) -> None:
        self._plan = plan
        self._required: list[_Read] = []
        self._doubts: dict[tuple[str, str], pb.Step] = {}  # why a task may end without an output
        self._writes: dict[str, tuple[pb.Task, pb.Location]] = {}  # one of each blob, private ones too
        self._suggestions = _SUGGESTIONS

    def certain_inputs(self, task: pb.Task) -> set[str]:
        """The blobs that the task is sure to be given."""
        return {blob.name for blob in task.inputs if self._is_certain(task, blob)}

    def add_pipe(self, task: pb.Task) -> None:
        self._required += (_Read(task, task.location, blob) for blob in task.inputs)
        self._writes.update(dict.fromkeys(task.outputs, (task, task.location)))

    def add_steps(self, task: pb.Task, flow: Flow, given: Set[str]) -> None:
        inputs, outputs = {blob.name: blob for blob in task.inputs}, set(task.outputs)
        for read in flow.outer_reads:
            if not read.optional and read.name not in given:
                blob = inputs.get(read.name) or pb.Input(name=read.name)
                self._required.append(_Read(task, read.step.location, blob, read.doubt))
        for name, step in flow.writers.items():
            if name in outputs or name not in self._writes:
                self._writes[name] = task, step.location
        for name in outputs - flow.sure.keys() - given:
            if name in flow.doubts:
                self._doubts[task.id, name] = flow.doubts[name]

    def findings(self) -> Iterator[Finding]:
        for read in self._required:
            if fault := self._fault(read):
                yield Finding.at(read.location, *fault, read.task.id)
        tasks = (*self._plan.tasks, *self._plan.stops)
        read_names = {blob.name for task in tasks for blob in task.inputs if not blob.carried}
        for task in tasks:
            for name in task.outputs:
                if name not in read_names:
                    yield from self._unread(task, name)

    def _is_certain(self, task: pb.Task, blob: pb.Input) -> bool:
        writer = _first_writer(blob)
        if writer is None or blob.history or (writer.kind == pb.Writer.EXTERNAL and blob.optional):
            return False
        return not writer.task or not (task.always or (writer.task, blob.name) in self._doubts)

    def _fault(self, read: _Read) -> tuple[str, str] | None:
        name, writer = read.blob.name, _first_writer(read.blob)
        doubt = read.doubt if writer is None else self._doubts.get((writer.task, name))
        if doubt is not None:
            return "maybe-undefined", f"{_explain(name, doubt)}; write it before that, or give the parameter a default"
        if writer is None and read.blob.history:
            problem = f"{name!r} has no history here, as no epoch has written it"
            return "undefined-blob", f"{problem}; {self._hint(read, 'make it an output of an epoch task')}"
        if writer is None:
            hint = self._hint(read, "write it in an earlier task, or add it to the job's `params` or `external`")
            return "undefined-blob", f"{name!r} is read before anything writes it; {hint}"
        if read.task.always and writer.task and not read.blob.history:
            problem = f"this task also runs after a failure, when {writer.task} may not have written {name!r}"
            return "maybe-undefined", f"{problem}; give the parameter a default"
        return None

    def _hint(self, read: _Read, otherwise: str) -> str:
        name = read.blob.name
        if name in self._writes:
            is_early = not read.blob.history or read.task.group == "init"
            return _point_at(*self._writes[name], read) if is_early else otherwise
        self._suggestions -= 1
        if self._suggestions < 0:
            return otherwise
        nearest = difflib.get_close_matches(name, [*self._writes, *(param.name for param in self._plan.params)], n=1)
        return f"did you mean {nearest[0]!r}?" if nearest and nearest[0] != name else otherwise

    def _unread(self, task: pb.Task, name: str) -> Iterator[Finding]:
        doubt = self._doubts.get((task.id, name))
        if doubt is not None and not doubt.HasField("queue"):  # its reader is whoever ran the job
            problem = f"the output {_explain(name, doubt)}; write it before that"
            yield Finding.at(task.location, "maybe-undefined", problem, task.id)
        if task.group in ("init", "epoch") and not task.pipe.sink:  # a dataset at the user's own path has its use
            problem = f"no task reads {name!r}; use it, or declare no output with `-> None` or `outputs=[]`"
            yield Finding.at(task.location, "unused-blob", problem, task.id)


def _first_writer(blob: pb.Input) -> pb.Writer | None:
    """The one that serves the first epoch too. A history may start empty."""
    for writer in blob.writers:
        if blob.history or writer.kind != pb.Writer.PREVIOUS:
            return writer
    return None


def _explain(name: str, doubt: pb.Step) -> str:
    line = doubt.location.line
    if doubt.kind == pb.Step.LOOP and not doubt.stops:
        return f"{name!r} is written only in a loop that never runs, at line {line}"
    if doubt.HasField("queue"):
        return f"{name!r} is not written if queue {doubt.queue.name!r} ends first, at line {line}"
    if doubt.stops:
        return f"{name!r} is not written if a StopIf takes effect first, at line {line}"
    return f"{name!r} is not written if the reporter at line {line} lacks an input"


def _point_at(writer: pb.Task, location: pb.Location, read: _Read) -> str:
    name, reader = read.blob.name, read.task
    place = f"line {location.line}" if location.file == read.location.file else f"{location.file}:{location.line}"
    if writer is not reader and name not in writer.outputs:
        return f"it is private to {writer.id}, at {place}, so add it to that task's `outputs`"
    if writer.group == reader.group == "epoch" and name in writer.outputs:
        return f"the first epoch lacks it, as {writer.id} writes it later, at {place}, so write a first value in init"
    if writer is reader:
        return f"the write at {place} comes later, or in another branch or instance, so write it earlier or use a queue"
    return f"{writer.id} writes it later, at {place}, so move this task after that one"
