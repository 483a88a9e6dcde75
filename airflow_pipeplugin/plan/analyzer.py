"""Finds every data-flow mistake of a plan in one pass, without running any of the user's code."""

import gc
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.calls import Call
from airflow_pipeplugin.plan.conflicts import shared_sinks, unordered_writers
from airflow_pipeplugin.plan.findings import Finding
from airflow_pipeplugin.plan.flow import Flow
from airflow_pipeplugin.plan.model import STOP, CompiledJob, node_workspace, own_workspace
from airflow_pipeplugin.plan.reads import Reads
from airflow_pipeplugin.plan.unsaved import unsaved_state
from airflow_pipeplugin.plan.walk import Walker

MAX_TASK_BYTES = 64 * 2**20
_JOB_NAME = re.compile(r"[\w.-]{1,250}")


def analyze_job(compiled: CompiledJob) -> list[Finding]:
    """The job's findings, in the order of the user's files."""
    calls = {task: body for task, body in compiled.objects.items() if isinstance(body, list)}
    return _analyze(compiled.plan, calls.items())


def analyze_steps(root: pb.Step, calls: Sequence[Call]) -> list[Finding]:
    """The findings of steps that are a job's only task."""
    plan = pb.Plan(name="steps")
    plan.tasks.add(group="exit", location=root.location).step.CopyFrom(root)
    return _analyze(plan, [("", calls)])


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Analysis keeps what it allocates until it ends, so collections would only walk a large job again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def _analyze(plan: pb.Plan, calls: Iterable[tuple[str, Sequence[Call]]]) -> list[Finding]:
    analyzer = _Analyzer(plan)
    analyzer.on_plan(plan)
    findings = {*analyzer.findings, *analyzer.reads.findings(), *shared_sinks(plan), *_wrong_nodes(plan)}
    for task, its_calls in calls:
        findings.update(unsaved_state(its_calls, task))
    if not _JOB_NAME.fullmatch(plan.name):
        problem = f"{plan.name!r} cannot name a job; use up to 250 letters, digits, '_', '-' and '.'"
        findings.add(Finding.at(plan.location, "bad-task", problem))
    return sorted(findings, key=lambda f: (f.file, f.line, f.code, f.message, f.task))


class _Analyzer(Walker):
    def __init__(self, plan: pb.Plan) -> None:
        self.findings: list[Finding] = []
        self.reads = Reads(plan)
        self._tasks: dict[str, pb.Task] = {}

    def on_group(self, name: str, tasks: Sequence[pb.Task]) -> None:
        super().on_group(name, tasks)
        self.findings += unordered_writers(tasks)

    def on_task(self, task: pb.Task) -> None:
        def report(part: pb.Task | pb.Step, code: str, message: str) -> None:
            self.findings.append(Finding.at(part.location, code, message, task.id))

        for problem in task.problems[:]:
            report(task, "bad-task", problem)
        if (first := self._tasks.setdefault(task.id, task)) is not task:
            report(
                task, "bad-task", f"{task.id} is already declared, at line {first.location.line}; change one's `name`"
            )

        if task.HasField("pipe"):
            self.reads.add_pipe(task)
            size = task.ByteSize() + _constant_bytes(task.pipe)
        else:
            given = self.reads.certain_inputs(task)
            flow = Flow(task.step, set(task.outputs[:]), given, report)
            self.reads.add_steps(task, flow, given)
            size = task.ByteSize() + flow.constant_bytes
        if size >= MAX_TASK_BYTES:
            problem = f"the task's plan is {size / 2**20:.1f} MiB ({size:,} bytes) with its constants"
            report(task, "task-too-large", f"{problem}; keep it under 64 MiB by reading large values from a file")


def _constant_bytes(pipe: pb.Pipe) -> int:
    return sum(sum(a.size for a in call.arguments) + sum(map(_constant_bytes, call.pipes)) for call in pipe.calls)


def _wrong_nodes(plan: pb.Plan) -> Iterator[Finding]:
    nodes = sorted(node.name for node in plan.nodes)
    keepers = {task.id: task for task in plan.tasks if task.node and own_workspace(plan, task)}
    for task in (*plan.tasks, *plan.stops):
        if task.node and task.node not in nodes:
            problem = f"the job has no node {task.node!r}; add it to `nodes`, which has {nodes or 'none'}"
            yield Finding.at(task.location, "wrong-node", problem, task.id)
        elif keepers:
            yield from _out_of_reach(plan, task, keepers)


def _out_of_reach(plan: pb.Plan, task: pb.Task, keepers: dict[str, pb.Task]) -> Iterator[Finding]:
    for blob in task.inputs:
        for writer in blob.writers[:1] if task.always else blob.writers:  # older versions are only its fallbacks
            keeper = keepers.get(writer.task)
            if keeper is not None and own_workspace(plan, keeper) != node_workspace(plan, task):
                problem = f"{keeper.id} keeps {blob.name!r} in the workspace of node {keeper.node!r}"
                remedy = "run this task on that node, or publish the blob by a download task on that node"
                if task.group == STOP:
                    remedy = "a stop condition reads the shared workspace, so use a node without one of its own"
                yield Finding.at(task.location, "wrong-node", f"{problem}; {remedy}", task.id)
