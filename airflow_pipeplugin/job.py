"""The builder that users hold."""

import datetime
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, overload
from weakref import WeakValueDictionary

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.analyzer import analyze_job, analyze_steps
from airflow_pipeplugin.plan.calls import CONTEXT, Inputs, Names, as_names, bind
from airflow_pipeplugin.plan.constants import constant, name_of, redact
from airflow_pipeplugin.plan.findings import Finding, InvalidJobError, here
from airflow_pipeplugin.plan.linker import link
from airflow_pipeplugin.plan.model import GROUPS, STOP, CompiledJob, Node
from airflow_pipeplugin.plan.printer import Style, print_group, print_plan, print_step, print_task
from airflow_pipeplugin.plan.steps import Op, Step, as_seconds, whole_number
from airflow_pipeplugin.plan.tasks import Declaration, declare
from airflow_pipeplugin.plan.walk import tasks_of

if TYPE_CHECKING:
    from airflow.sdk import DAG

    from airflow_pipeplugin.data.pipe import Pipe
    from airflow_pipeplugin.runtime.run import Run

Function = TypeVar("Function", bound=Callable[..., Any])
Workspace = str | os.PathLike[str]

# A decorated function stays as it is, so its task is looked up by the function's id. The task keeps it alive.
_tasks_of_functions: WeakValueDictionary[int, "Task"] = WeakValueDictionary()
_inspected: ContextVar[dict["Job", None] | None] = ContextVar("inspected", default=None)


@dataclass(frozen=True, eq=False)
class Task:
    """A declared task, for `after=`, `analyze` and `to_string`."""

    job: "Job"
    declaration: Declaration

    @property
    def id(self) -> str:
        return self.declaration.message.id


class Group:
    """One of a job's four groups of tasks."""

    def __init__(self, job: "Job", name: str) -> None:
        self.job, self.name = job, name
        self.tasks: list[Task] = []

    @overload
    def task(self, function: Function, /, **options: Any) -> Function: ...
    @overload
    def task(self, /, **options: Any) -> Callable[[Function], Function]: ...
    def task(self, function: Function | None = None, /, **options: Any) -> Function | Callable[[Function], Function]:
        """Declare a function as a task, and return it as it is.

        Its parameters name the blobs that it reads, and its one output is named after the task. It takes `name`,
        `inputs` (as for an `Op`) and the options of `add`.
        """
        if function is None:
            return lambda function: self.task(function, **options)
        _tasks_of_functions[id(function)] = self._add_function(function, **options)
        return function

    def add(self, name: str, pipe_or_step: "Pipe | Step", *, after: Any = (), **options: Any) -> Task:
        """Declare a pipe that ends in a sink, or a tree of steps, as a task.

        | option | meaning |
        |---|---|
        | `outputs` | The blobs that other tasks can read. By default the one called `name`, if the task writes it. |
        | `after` | Tasks to wait for: names, decorated functions, or what `add` returned. |
        | `workers`, `shards` | For a pipe: processes in each task, and Airflow tasks. |
        | `node` | One of the job's `nodes`. |
        | `version` | A label that stands in for the task's code in deciding whether saved progress still fits. |
        | `always` | For an exit task: also run after a failure. |

        Other options, such as `retries`, go to the Airflow operator.
        """
        if not isinstance(pipe_or_step, Step) and not hasattr(pipe_or_step, "sink"):
            kind = type(pipe_or_step).__name__
            raise TypeError(f"`add` takes a name and a pipe or a step, not {kind}; a function goes to `group.task`")
        others = after if isinstance(after, Iterable) and not isinstance(after, str) else [after] if after else []
        names = [other if isinstance(other, str) else _task_of(other).id for other in others]
        self.tasks.append(Task(self.job, declare(self.name, name, pipe_or_step, after=names, **options)))
        return self.tasks[-1]

    def _add_function(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        inputs: Inputs | None = None,
        outputs: Names | None = None,
        **options: Any,
    ) -> Task:
        if name is not None and outputs is None:
            outputs = bind(function, inputs, None, {}, name).outputs
        op = Op(function, inputs, outputs)
        return self.add(name_of(function) if name is None else name, op, outputs=op.calls[0].outputs, **options)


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
        self.name, self.seed, self.allow_pickle = name, seed, allow_pickle
        self.max_epochs = _epochs(max_epochs)
        self.params = checked_params(params or {})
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

    def stop_when(self, condition: Function) -> Function:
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
        link(plan, {group.name: [task.declaration.message for task in group.tasks] for group in groups})
        if plan.stops and self.max_epochs is None:
            plan.stops[0].problems.append("a job with a stop condition needs a limit; set `max_epochs` on the Job")
        declarations = {task.id: task.declaration for group in groups for task in group.tasks}
        return CompiledJob(
            plan=plan,
            objects={task: declaration.body for task, declaration in declarations.items()},
            options={task: declaration.options for task, declaration in declarations.items()},
            params=self.params,
            nodes=self.nodes,
            seed=self.seed,
            workspace=self.workspace,
            allow_pickle=self.allow_pickle,
            commit_every=self.commit_every,
        )

    def check(self) -> CompiledJob:
        """Compile and analyze the job. Raises `InvalidJobError` if it has errors."""
        try:
            return self._compile_valid()
        except InvalidJobError as error:
            if _inspected.get() is None:
                raise
            # The file must load to its end, or its later jobs would go unseen. Airflow refuses what is ill-formed.
            is_well_formed = all(finding.code != "bad-task" for finding in error.findings)
            return self.compile() if is_well_formed else _stand_in(self).compile()
        finally:
            self._show_to_inspector()

    def run(
        self,
        workspace: Workspace | None = None,
        run_id: str | None = None,
        params: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Any] | None = None,
        max_epochs: int | None = None,
        logical_date: datetime.datetime | None = None,
    ) -> "Run":
        """Run here, with no retries. The same `run_id` resumes a run, and none starts a new one."""
        from airflow_pipeplugin.runtime.local import run_job

        return run_job(
            self._compile_valid(),
            workspace=workspace,
            run_id=run_id,
            params=None if params is None else checked_params(params),
            inputs=inputs,
            max_epochs=_epochs(max_epochs),
            logical_date=logical_date,
        )

    def to_dag(self, **dag_options: Any) -> "DAG":
        """An Airflow DAG named after the job. Raises `InvalidJobError` if the job has errors."""
        from airflow_pipeplugin.airflow.dag import build_dag

        return build_dag(self, **dag_options)

    def _compile_valid(self) -> CompiledJob:
        compiled = self.compile()
        if errors := [finding for finding in analyze_job(compiled) if finding.severity == "error"]:
            raise InvalidJobError(self.name, errors)
        return compiled

    def _show_to_inspector(self) -> None:
        if (jobs := _inspected.get()) is not None:
            jobs[self] = None


def analyze(obj: Job | Group | Task | Step | Callable[..., Any]) -> list[Finding]:
    """Every mistake in a job, group, task or step. A group or a task is judged as a part of its job."""
    if isinstance(obj, Step):
        return analyze_steps(obj.message, obj.calls)
    if isinstance(obj, Job):
        return analyze_job(obj.compile())
    part = obj if isinstance(obj, Group) else _task_of(obj)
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
    return print_task(_task_of(obj).declaration.message, style, factor_prefixes)


@contextmanager
def inspecting() -> Iterator[dict[Job, None]]:
    """Collect the jobs that are built or checked meanwhile. Their errors are left for the caller to report."""
    jobs: dict[Job, None] = {}
    token = _inspected.set(jobs)
    try:
        yield jobs
    finally:
        _inspected.reset(token)


def checked_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Params as they come back from Airflow, so that a local run sees the same values."""
    checked = {}
    for name, value in params.items():
        if not isinstance(name, str) or name == CONTEXT:
            raise ValueError(f"{name!r} cannot name a param; choose a string other than {CONTEXT!r}")
        try:
            checked[name] = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise type(error)(f"param {name!r} must be a JSON value ({error}); have a task write it instead") from None
    return checked


def _task_of(obj: object) -> Task:
    task = obj if isinstance(obj, Task) else _tasks_of_functions.get(id(obj))
    if task is None:
        raise TypeError(f"expected a job, a group, a task or a step, not {type(obj).__name__}")
    return task


def _epochs(max_epochs: int | None) -> int | None:
    def refuse(problem: str) -> None:
        raise ValueError(problem)

    return None if max_epochs is None else whole_number("max_epochs", max_epochs, 1, refuse)


def _stand_in(job: Job) -> Job:
    with inspecting():  # keeps it from the real inspector
        return Job("invalid", params=job.params, external=job.external)
