"""Finds every data-flow mistake of a plan in one pass, without running any of the user's code."""

import re
from collections.abc import Callable, Sequence

from airflow_pipeplugin.collector import collector_paused
from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.calls import Call
from airflow_pipeplugin.plan.checks.conflicts import shared_sinks, unordered_writers
from airflow_pipeplugin.plan.checks.flow import Flow
from airflow_pipeplugin.plan.checks.nodes import wrong_nodes
from airflow_pipeplugin.plan.checks.reads import Reads
from airflow_pipeplugin.plan.checks.unsaved import unsaved_state
from airflow_pipeplugin.plan.findings import Finding
from airflow_pipeplugin.plan.model import CompiledJob
from airflow_pipeplugin.plan.paths import template_problem
from airflow_pipeplugin.plan.steps import Step
from airflow_pipeplugin.plan.walk import Walker

MAX_TASK_BYTES = 64 * 2**20
_JOB_NAME = re.compile(r"[\w.-]{1,250}")


def analyze_job(compiled: CompiledJob) -> list[Finding]:
    """The job's findings, in the order of the user's files."""
    return _Analyzer(compiled.plan, compiled.calls).run()


def analyze_steps(root: Step) -> list[Finding]:
    """The findings of steps that are a job's only task."""
    plan = pb.Plan(name="steps")
    plan.tasks.add(group="exit", location=root.message.location).step.CopyFrom(root.message)
    return _Analyzer(plan, lambda task: root.calls).run()


class _Analyzer(Walker):
    def __init__(self, plan: pb.Plan, calls_of: Callable[[pb.Task], Sequence[Call]]) -> None:
        self._plan, self._calls_of = plan, calls_of
        self._findings: set[Finding] = set()
        self._reads = Reads(plan)
        self._seen: dict[str, pb.Task] = {}
        self._task_id, self._task_bytes = "", 0  # of the task that is being walked

    @collector_paused()
    def run(self) -> list[Finding]:
        plan = self._plan
        if not _JOB_NAME.fullmatch(plan.name):
            problem = f"{plan.name!r} cannot name a job; use up to 250 letters, digits, '_', '-' and '.'"
            self._findings.add(Finding.at(plan.location, "bad-task", problem))
        self.on_plan(plan)
        self._findings.update(self._reads.findings(), shared_sinks(plan), wrong_nodes(plan))
        return sorted(self._findings, key=lambda f: (f.file, f.line, f.code, f.message, f.task))

    def on_group(self, name: str, tasks: Sequence[pb.Task]) -> None:
        super().on_group(name, tasks)
        self._findings.update(unordered_writers(tasks))

    def on_task(self, task: pb.Task) -> None:
        self._task_id, self._task_bytes = task.id, task.ByteSize()
        for problem in task.problems:
            self._report(task, "bad-task", problem)
        if (first := self._seen.setdefault(task.id, task)) is not task:
            problem = f"{task.id} is already declared, at line {first.location.line}; change one's `name`"
            self._report(task, "bad-task", problem)
        if task.HasField("pipe"):
            self._check_pipe(task)
        else:
            self._check_steps(task)
        if (size := self._task_bytes) >= MAX_TASK_BYTES:
            problem = f"the task's plan is {size / 2**20:.1f} MiB ({size:,} bytes) with its constants"
            self._report(task, "task-too-large", f"{problem}; keep it under 64 MiB by reading large values from a file")

    def on_step(self, step: pb.Step) -> None:
        for problem in step.problems:
            self._report(step, "bad-task", problem)
        self._task_bytes += sum(constant.size for constant in step.constants)
        super().on_step(step)

    def _check_pipe(self, task: pb.Task) -> None:
        self._task_bytes += _constant_bytes(task.pipe)
        self._reads.add_pipe(task)
        for problem in filter(None, map(template_problem, (*task.pipe.sources, task.pipe.sink))):
            self._report(task, "bad-task", problem)

    def _check_steps(self, task: pb.Task) -> None:
        self.visit(task.step)
        given = self._reads.certain_inputs(task)
        self._reads.add_steps(task, Flow(task.step, set(task.outputs), given, self._report), given)
        self._findings.update(unsaved_state(self._calls_of(task), task.id))

    def _report(self, part: pb.Task | pb.Step, code: str, message: str) -> None:
        self._findings.add(Finding.at(part.location, code, message, self._task_id))


def _constant_bytes(pipe: pb.Pipe) -> int:
    own = sum(argument.size for call in pipe.calls for argument in call.arguments)
    return own + sum(_constant_bytes(mixed) for call in pipe.calls for mixed in call.pipes)
