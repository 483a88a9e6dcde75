"""The builder that users hold."""

from __future__ import annotations  # or `inspect.signature` fails on the names that only type checkers import

import datetime
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow_pipeplugin.arguments import Names, as_name, as_names, as_seconds, whole_number
from airflow_pipeplugin.collector import collector_paused
from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.analyzer import analyze_job, analyze_steps
from airflow_pipeplugin.plan.calls import CONTEXT, name_of
from airflow_pipeplugin.plan.constants import constant
from airflow_pipeplugin.plan.findings import Finding, InvalidJobError, here
from airflow_pipeplugin.plan.groups import Group, Task, task_of
from airflow_pipeplugin.plan.linker import link
from airflow_pipeplugin.plan.model import GROUPS, STOP, CompiledJob, Node
from airflow_pipeplugin.plan.printer import Style, print_group, print_plan, print_step, print_task
from airflow_pipeplugin.plan.secrets import redact
from airflow_pipeplugin.plan.steps import Step
from airflow_pipeplugin.plan.walk import tasks_of

if TYPE_CHECKING:
    from airflow_pipeplugin.airflow.dag import DAG  # type: ignore[attr-defined]  # only that layer names Airflow
    from airflow_pipeplugin.runtime.run import Run

Workspace = str | os.PathLike[str]

_inspected: ContextVar[list[Job] | None] = ContextVar("inspected", default=None)  # see `inspecting`


class Job:
    """Four groups of tasks: `init` once, `epoch` until a stop condition or `max_epochs`, `download`, then `exit`.

    Each of `params` is a JSON value, a blob and an Airflow param. `external` lists name patterns of the blobs that
    `inputs=` supplies. A running task commits its progress every `commit_every`.
    """

    def __init__(
        self,
        name: str,
        *,
        max_epochs: int | None = None,
        seed: int = 0,
        params: Mapping[str, Any] | None = None,
        workspace: Workspace | None = None,
        nodes: Mapping[str, Node] | None = None,
        external: Names = (),
        allow_pickle: bool = False,
        commit_every: float | datetime.timedelta = 5,
    ) -> None:
        self.name, self.seed, self.allow_pickle = as_name("a job's name", name), seed, allow_pickle
        self.max_epochs = _epochs(max_epochs)
        self.params = _checked_params(params or {})
        self.workspace = None if workspace is None else os.fspath(workspace)
        self.nodes = dict(nodes or {})
        self.external = as_names(external)
        self.commit_every = as_seconds("commit_every", commit_every)
        if not self.commit_every >= 0:
            raise ValueError(f"commit_every must be at least 0 seconds, not {commit_every!r}")
        if not hasattr(seed, "__index__"):
            raise TypeError(f"seed must be a whole number, not {seed!r}")
        if not all(isinstance(node, Node) for node in self.nodes.values()):
            raise TypeError('nodes must map names to nodes, as in nodes={"gpu": Node(queue="gpu")}')
        self.init, self.epoch, self.download, self.exit = (Group(self, group) for group in GROUPS)
        self._stops = Group(self, STOP)
        self.location = here()
        self._show_to_inspector()

    def stop_when[Condition: Callable[..., Any]](self, condition: Condition) -> Condition:
        """Declare a function of blobs that is tried after each epoch. The epochs end once any such is true."""
        name = name_of(condition).strip("<>")
        if any(task.id == f"{STOP}.{name}" for task in self._stops.tasks):
            name += f"_{len(self._stops.tasks) + 1}"
        return self._stops.task(condition, name=name, outputs=[])

    def compile(self) -> CompiledJob:
        """The job as a plan, whether or not it has errors."""
        groups = (self.init, self.epoch, self._stops, self.download, self.exit)
        plan = pb.Plan(
            name=self.name,
            location=self.location,
            max_epochs=self.max_epochs or 1,
            params=[constant(value, name) for name, value in self.params.items()],
            external=self.external,
        )
        for name, node in self.nodes.items():
            plan.nodes.add(name=name, queue=node.queue, workspace=redact(os.fspath(node.workspace or "")))
        link(plan, {group.name: group.tasks for group in groups})
        if plan.stops and self.max_epochs is None:
            plan.stops[0].problems.append("a job with a stop condition needs a limit; set `max_epochs` on the Job")
        tasks = [task for group in groups for task in group.tasks]
        return CompiledJob(
            plan=plan,
            objects={task.id: task.body for task in tasks},
            options={task.id: task.options for task in tasks},
            params=self.params,
            nodes=self.nodes,
            seed=self.seed,
            workspace=self.workspace,
            allow_pickle=self.allow_pickle,
            commit_every=self.commit_every,
        )

    def check(self) -> CompiledJob:
        """Compile and analyze the job. Raises `InvalidJobError` if it has errors."""
        self._show_to_inspector()
        try:
            return self._compile_valid()
        except InvalidJobError as error:
            if _inspected.get() is None:
                raise
            # The file must load to its end, or its later jobs would go unseen. Airflow refuses what is ill-formed.
            is_well_formed = all(finding.code != "bad-task" for finding in error.findings)
            return (self if is_well_formed else _stand_in(self)).compile()

    def run(
        self,
        workspace: Workspace | None = None,
        run_id: str | None = None,
        params: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Any] | None = None,
        max_epochs: int | None = None,
        logical_date: datetime.datetime | None = None,
    ) -> Run:
        """Run here, with no retries. The same `run_id` resumes a run, and none starts a new one."""
        with collector_paused():
            from airflow_pipeplugin.runtime.local import run_job

        return run_job(
            self._compile_valid(),
            workspace=workspace,
            run_id=run_id,
            params=None if params is None else _checked_params(params),
            inputs=inputs,
            max_epochs=_epochs(max_epochs),
            logical_date=logical_date,
        )

    def to_dag(self, **dag_options: Any) -> DAG:
        """An Airflow DAG named after the job. Raises `InvalidJobError` if the job has errors."""
        from airflow_pipeplugin.airflow.dag import build_dag

        return build_dag(self, **dag_options)

    def _compile_valid(self) -> CompiledJob:
        compiled = self.compile()
        findings = analyze_job(compiled)
        if errors := [finding for finding in findings if finding.severity == "error"]:
            raise InvalidJobError(self.name, errors)
        return replace(compiled, warnings=findings)

    def _show_to_inspector(self) -> None:
        if (jobs := _inspected.get()) is not None:
            jobs.append(self)


def analyze(obj: Job | Group | Task | Step | Callable[..., Any]) -> list[Finding]:
    """Every mistake in a job, group, task or step. A group or a task is judged as a part of its job."""
    if isinstance(obj, Step):
        return analyze_steps(obj)
    if isinstance(obj, Job):
        return analyze_job(obj.compile())
    part = obj if isinstance(obj, Group) else task_of(obj)
    compiled = part.job.compile()
    ids = {task.id for task in tasks_of(compiled.plan, part.name)} if isinstance(part, Group) else {part.id}
    return [finding for finding in analyze_job(compiled) if finding.task in ids]


def to_string(
    obj: Job | Group | Task | Step | Callable[..., Any], style: Style = "python", factor_prefixes: bool = False
) -> str:
    """A job, group, task or step as text."""
    if isinstance(obj, Step):
        return print_step(obj.message, style, factor_prefixes)
    if isinstance(obj, Job):
        return print_plan(obj.compile().plan, style, factor_prefixes)
    if isinstance(obj, Group):
        return print_group(obj.job.compile().plan, obj.name, style, factor_prefixes)
    return print_task(task_of(obj).message, style, factor_prefixes)


@contextmanager
def inspecting() -> Iterator[list[Job]]:
    """Collect the jobs that are built or checked meanwhile. Their errors are left for the caller to report."""
    jobs: list[Job] = []
    token = _inspected.set(jobs)
    try:
        yield jobs
    finally:
        _inspected.reset(token)


def _checked_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Params as they come back from Airflow, so that a local run sees the same values."""
    if not isinstance(params, Mapping):
        raise TypeError(f"params must be a dict of names and JSON values, not {type(params).__name__}")
    checked = {}
    for name, value in params.items():
        if not isinstance(name, str) or name == CONTEXT:
            raise ValueError(f"{name!r} cannot name a param; choose a string other than {CONTEXT!r}")
        try:
            checked[name] = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise type(error)(f"param {name!r} must be a JSON value ({error}); have a task write it instead") from None
    return checked


def _epochs(max_epochs: int | None) -> int | None:
    return None if max_epochs is None else whole_number("max_epochs", max_epochs, 1)


def _stand_in(job: Job) -> Job:
    """A job without tasks that takes the same inputs."""
    with inspecting():  # keeps it from the real inspector
        return Job("invalid", params=job.params, external=job.external)
