"""Finds every data-flow mistake of a plan in one pass, without running any of the user's code."""

import difflib
import re
from collections.abc import Iterable, Sequence

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.calls import Call
from airflow_pipeplugin.plan.findings import Finding
from airflow_pipeplugin.plan.flow import Flow, OuterRead
from airflow_pipeplugin.plan.model import STOP, CompiledJob, node_workspace, own_workspace
from airflow_pipeplugin.plan.paths import Parts, parts_of
from airflow_pipeplugin.plan.unsaved import unsaved_state
from airflow_pipeplugin.plan.walk import Walker

MAX_TASK_BYTES = 64 * 2**20
_SUGGESTIONS = 50  # each compares a name with all the others
_JOB_NAME = re.compile(r"[\w.-]{1,250}")


def analyze_job(compiled: CompiledJob) -> list[Finding]:
    """The job's findings, in the order of the user's files."""
    analyzer = _Analyzer(compiled.plan)
    analyzer.on_plan(compiled.plan)
    for task_id, body in compiled.objects.items():
        if isinstance(body, list):
            analyzer.findings += unsaved_state(body, task_id)
    return _in_order(analyzer.findings)


def analyze_steps(root: pb.Step, calls: Sequence[Call]) -> list[Finding]:
    """The findings of steps that are a job's only task."""
    plan = pb.Plan(name="steps")
    plan.tasks.add(group="exit", location=root.location).step.CopyFrom(root)
    analyzer = _Analyzer(plan)
    analyzer.on_plan(plan)
    return _in_order(analyzer.findings + unsaved_state(calls, ""))


def _in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(set(findings), key=lambda finding: (finding.file, finding.line, finding.code, finding.message))


class _Analyzer(Walker):
    def __init__(self, plan: pb.Plan) -> None:
        self.plan = plan
        self.findings: list[Finding] = []
        self.tasks: dict[str, pb.Task] = {}  # those seen so far
        self.doubts: dict[tuple[str, str], pb.Step] = {}  # why a task may end without an output
        self.first_writers: dict[str, tuple[pb.Task, pb.Location]] = {}  # of all blobs, private ones too
        self.undefined: list[tuple[pb.Task, pb.Location, str]] = []
        self.read: set[str] = set()
        self.sinks: dict[Parts, pb.Task] = {}
        self.nodes = {node.name: node.workspace for node in plan.nodes}

    def report(self, task: pb.Task, location: pb.Location, code: str, message: str) -> None:
        self.findings.append(Finding.at(location, code, message, task.id))

    def on_plan(self, plan: pb.Plan) -> None:
        if not _JOB_NAME.fullmatch(plan.name):
            problem = f"{plan.name!r} cannot name a job; use up to 250 letters, digits, '_', '-' and '.'"
            self.findings.append(Finding.at(plan.location, "bad-task", problem))
        super().on_plan(plan)
        self._explain_undefined()
        for task in plan.tasks:
            for name in task.outputs[:]:
                if name not in self.read:
                    self._check_unread(task, name)

    def on_group(self, name: str, tasks: Iterable[pb.Task]) -> None:
        tasks = list(tasks)
        super().on_group(name, tasks)
        for task, other, blob in _unordered_writers(tasks):
            problem = f"{other.id} also writes {blob!r}, and nothing orders the two tasks"
            self.report(task, task.location, "write-conflict", f"{problem}; rename one or add after={other.name!r}")

    def on_task(self, task: pb.Task) -> None:
        self._check_declaration(task)
        inputs = {blob.name: blob for blob in task.inputs[:]}
        self.read.update(name for name, blob in inputs.items() if not blob.carried)
        if task.HasField("pipe"):
            self._check_sink(task)
            reads = [OuterRead(pb.Step(location=task.location), name, False, False, None) for name in inputs]
            self.first_writers.update((name, (task, task.location)) for name in task.outputs)
            size = _constant_bytes(task.pipe)
        else:
            flow = self._follow_steps(task, inputs)
            reads, size = flow.outer_reads, flow.constant_bytes
        for read in reads:
            self._check_read(task, read, inputs.get(read.name) or pb.Input())
        if any(self.nodes.values()):
            self._check_reach(task)
        if (size := size + task.ByteSize()) >= MAX_TASK_BYTES:
            problem = f"the task's plan is {size / 2**20:.1f} MiB ({size:,} bytes) with its constants"
            remedy = "keep it under 64 MiB by reading large values from a file or a blob"
            self.report(task, task.location, "task-too-large", f"{problem}; {remedy}")

    def _check_declaration(self, task: pb.Task) -> None:
        for problem in task.problems[:]:
            self.report(task, task.location, "bad-task", problem)
        if (first := self.tasks.setdefault(task.id, task)) is not task:
            problem = f"{task.id} is already declared, at line {first.location.line}; give this one another `name`"
            self.report(task, task.location, "bad-task", problem)
        if task.node and task.node not in self.nodes:
            problem = f"the job has no node {task.node!r}; add it to `nodes`, which has {sorted(self.nodes) or 'none'}"
            self.report(task, task.location, "wrong-node", problem)

    def _check_sink(self, task: pb.Task) -> None:
        if task.pipe.sink and (first := self.sinks.setdefault(parts_of(task.pipe.sink), task)) is not task:
            problem = f"{first.id} also writes to {task.pipe.sink!r}; give each task a folder of its own"
            self.report(task, task.location, "write-conflict", problem)

    def _follow_steps(self, task: pb.Task, inputs: dict[str, pb.Input]) -> Flow:
        given = {name for name, blob in inputs.items() if _first_epoch_writer(blob)}
        outputs = set(task.outputs[:])
        flow = Flow(task.step, outputs, given, lambda step, code, text: self.report(task, step.location, code, text))
        for name, step in flow.writers.items():
            if name in outputs or name not in self.first_writers:
                self.first_writers[name] = task, step.location
        for name in outputs - flow.sure.keys():
            if name in flow.doubts and not (name in inputs and self._is_certain(task, inputs[name])):
                self.doubts[task.id, name] = flow.doubts[name]
        return flow

    def _is_certain(self, task: pb.Task, blob: pb.Input) -> bool:
        writer = _first_epoch_writer(blob)
        if writer is None or blob.history or (writer.kind == pb.Writer.EXTERNAL and blob.optional):
            return False
        return not writer.task or not (task.always or (writer.task, blob.name) in self.doubts)

    def _check_read(self, task: pb.Task, read: OuterRead, blob: pb.Input) -> None:
        if read.optional:
            return
        name, location = read.name, read.step.location
        writer = next(iter(blob.writers), None) if read.history else _first_epoch_writer(blob)
        doubt = read.doubt if writer is None else self.doubts.get((writer.task, name))
        if doubt is not None:
            remedy = "write it before that, or give the parameter a default"
            self.report(task, location, "maybe-undefined", f"{_doubt(name, doubt)}; {remedy}")
        elif writer is None and read.history and name in self.first_writers and task.group != "init":
            problem = f"{name!r} has no history, since no epoch task has it as an output; drop the History annotation"
            self.report(task, location, "undefined-blob", problem)
        elif writer is None:
            self.undefined.append((task, location, name))
        elif task.always and writer.task and not read.history:
            problem = f"this task also runs after a failure, when {writer.task} may not have written {name!r}"
            self.report(task, location, "maybe-undefined", f"{problem}; give the parameter a default")

    def _check_reach(self, task: pb.Task) -> None:
        reachable = (None, node_workspace(self.plan, task))
        everyone = self._all_tasks()
        for blob in task.inputs:
            for writer in (everyone[writer.task] for writer in blob.writers if writer.task):
                if own_workspace(self.plan, writer) not in reachable:
                    problem = f"{writer.id} keeps {blob.name!r} in the workspace of node {writer.node!r}"
                    remedy = "run this task on that node, or have a download task on that node return the blob"
                    if task.group == STOP:
                        remedy = "a stop condition reads the shared workspace, so write the blob on another node"
                    self.report(task, task.location, "wrong-node", f"{problem}; {remedy}")
                if task.always and writer.group == "download":
                    break

    def _all_tasks(self) -> dict[str, pb.Task]:
        if not hasattr(self, "_everyone"):
            self._everyone = {task.id: task for task in self.plan.tasks}
        return self._everyone

    def _check_unread(self, task: pb.Task, name: str) -> None:
        doubt = self.doubts.get((task.id, name))
        if doubt is not None and not doubt.HasField("queue"):  # whoever ran the job is its reader
            self.report(task, task.location, "maybe-undefined", f"the output {_doubt(name, doubt)}; write it before")
        if task.group in ("init", "epoch") and not task.pipe.sink:
            problem = f"no task reads {name!r}; use it, or declare no output with `-> None` or `outputs=[]`"
            self.report(task, task.location, "unused-blob", problem)

    def _explain_undefined(self) -> None:
        known = [*self.first_writers, *(param.name for param in self.plan.params)]
        for index, (task, location, name) in enumerate(self.undefined):
            if name in self.first_writers:
                hint = _why_out_of_reach(task, name, *self.first_writers[name])
            elif nearest := index < _SUGGESTIONS and difflib.get_close_matches(name, known, n=1):
                hint = f"did you mean {nearest[0]!r}?"
            else:
                hint = "write it in an earlier task, or add it to the job's `params` or `external`"
            self.report(task, location, "undefined-blob", f"{name!r} is read before anything writes it; {hint}")


def _constant_bytes(pipe: pb.Pipe) -> int:
    return sum(sum(a.size for a in call.arguments) + sum(map(_constant_bytes, call.pipes)) for call in pipe.calls)


def _first_epoch_writer(blob: pb.Input) -> pb.Writer | None:
    for writer in blob.writers[:]:
        if writer.kind != pb.Writer.PREVIOUS:
            return writer
    return None


def _doubt(name: str, cause: pb.Step) -> str:
    line = cause.location.line
    if cause.kind == pb.Step.LOOP:
        return f"{name!r} is written only in a loop that never runs, at line {line}"
    if cause.HasField("queue"):
        return f"{name!r} is not written if queue {cause.queue.name!r} ends first, at line {line}"
    if cause.stops:
        return f"{name!r} is not written if a StopIf takes effect first, at line {line}"
    return f"{name!r} is not written if the reporter at line {line} lacks an input"


def _why_out_of_reach(reader: pb.Task, name: str, writer: pb.Task, location: pb.Location) -> str:
    place = f"line {location.line}" if location.file == reader.location.file else f"{location.file}:{location.line}"
    if writer is not reader and name not in writer.outputs:
        return f"it is private to {writer.id}, at {place}, so add it to that task's `outputs`"
    if writer.group == reader.group == "epoch" and name in writer.outputs:
        return f"the first epoch lacks it, as {writer.id} writes it later, at {place}, so write a first value in init"
    if writer is reader:
        return f"the write at {place} comes later, or in another branch or instance, so write it earlier or use a queue"
    return f"{writer.id} writes it later, at {place}, so declare that task before this one, or in an earlier group"


def _unordered_writers(tasks: Sequence[pb.Task]) -> Iterable[tuple[pb.Task, pb.Task, str]]:
    """Pairs of tasks, given in running order, that write one blob with no chain of edges between them."""
    position = {task.id: index for index, task in enumerate(tasks)}
    latest: dict[str, pb.Task] = {}

    def waits_for(task: pb.Task, other: pb.Task) -> bool:
        seen, pending = set(), [task]
        while pending:
            upstream = pending.pop().upstream[:]
            if other.id in upstream:
                return True
            fresh = [name for name in upstream if name not in seen and position[name] > position[other.id]]
            seen.update(fresh)
            pending += (tasks[position[name]] for name in fresh)
        return False

    for task in tasks:
        for name in task.outputs[:]:
            other, latest[name] = latest.get(name), task
            if other is not None and other.id != task.id and not waits_for(task, other):
                yield task, other, name
