"""The groups of a job, to which users add tasks."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, overload
from weakref import WeakValueDictionary

from airflow_pipeplugin.arguments import Names, as_list, as_name, whole_number
from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.calls import Call, Inputs, default_outputs, name_of
from airflow_pipeplugin.plan.findings import here
from airflow_pipeplugin.plan.model import CompiledJob
from airflow_pipeplugin.plan.steps import Op, Step
from airflow_pipeplugin.plan.tasks import set_pipe, set_steps

if TYPE_CHECKING:
    from airflow_pipeplugin.data.pipe import Pipe


_LEGAL_NAME = re.compile(r"[\w-]{1,200}")
_OUR_OPTIONS = ["after", "always", "inputs", "name", "node", "outputs", "retries", "shards", "version", "workers"]
_RESERVED_OPTIONS = {
    "task_id": "the job sets `task_id` itself; use `name=`",
    "trigger_rule": "the job sets `trigger_rule` itself; use `always=True`",
    "inputs": "`inputs` is for a function; give it to an Op, or use `Blob(name)` in a pipe",
}

# A decorated function stays as it is, so its latest task is looked up by the function's id. The task keeps it alive.
_latest_tasks: WeakValueDictionary[int, Task] = WeakValueDictionary()


class Owner(Protocol):
    def compile(self) -> CompiledJob: ...


@dataclass(frozen=True, eq=False)
class Task:
    """A declared task, for `after=`, `analyze` and `to_string`."""

    job: Owner
    message: pb.Task  # its inputs have no writers yet
    body: Pipe | Sequence[Call]
    paths: Sequence[str]  # those that it is known to read
    options: Mapping[str, Any]  # for its operator

    @property
    def id(self) -> str:
        return self.message.id


Earlier = str | Task | Callable[..., Any]


class Group:
    """One of a job's four groups of tasks."""

    def __init__(self, job: Owner, name: str) -> None:
        self.job, self.name = job, name
        self.tasks: list[Task] = []
        self._tasks_of_functions: dict[int, Task] = {}

    @overload
    def task[Function: Callable[..., Any]](self, function: Function, /, **options: Any) -> Function: ...
    @overload
    def task[Function: Callable[..., Any]](
        self,
        /,
        *,
        name: str | None = None,
        inputs: Inputs | None = None,
        outputs: Names | None = None,
        after: Earlier | Iterable[Earlier] = (),
        node: str | None = None,
        version: object = None,
        always: bool = False,
        **operator_options: Any,
    ) -> Callable[[Function], Function]: ...
    def task[Function: Callable[..., Any]](
        self, function: Function | None = None, /, **options: Any
    ) -> Function | Callable[[Function], Function]:
        """Declare a function as a task, and return it as it is.

        Its parameters name the blobs that it reads, and its one output is named after the task. It takes `name`,
        `inputs` (as for an `Op`) and the options of `add`.
        """
        if function is None:
            return lambda function: self.task(function, **options)
        name, inputs, outputs = (options.pop(option, None) for option in ("name", "inputs", "outputs"))
        if name is not None and outputs is None:
            outputs = default_outputs(function, name)
        op = Op(function, inputs, outputs)
        task = self.add(name_of(function) if name is None else name, op, outputs=op.calls[0].outputs, **options)
        self._tasks_of_functions[id(function)] = _latest_tasks[id(function)] = task
        return function

    def add(
        self,
        name: str,
        pipe_or_step: Pipe | Step,
        *,
        workers: int | None = 1,
        shards: int = 1,
        outputs: Names | None = None,
        after: Earlier | Iterable[Earlier] | None = (),
        node: str | None = None,
        version: object = None,
        always: bool = False,
        **operator_options: Any,
    ) -> Task:
        """Declare a pipe that ends in a sink, or a tree of steps, as a task.

        | option | meaning |
        |---|---|
        | `workers`, `shards` | For a pipe: processes in each task, and Airflow tasks. |
        | `outputs` | The blobs that other tasks can read. By default the one called `name`, if the task writes it. |
        | `after` | Tasks to wait for: names, decorated functions, or what `add` returned. |
        | `node` | The name of one of the job's `nodes`. |
        | `version` | A label that stands in for the task's code in deciding whether saved progress still fits. |
        | `always` | For an exit task: also run after a failure. |

        Other options, such as `retries`, go to the Airflow operator.
        """
        if not isinstance(pipe_or_step, Step) and not hasattr(pipe_or_step, "sink"):
            kind = type(pipe_or_step).__name__
            raise TypeError(f"`add` takes a name and a pipe or a step, not {kind}; a function goes to `group.task`")
        message = pb.Task(
            id=f"{self.name}.{name}",
            group=self.name,
            name=as_name("a task's name", name),
            location=here(),
            after=[self._id_of(earlier) for earlier in as_list(after or ())],
            node=None if node is None else as_name("`node`, a key of the job's `nodes`,", node),
            version=None if version is None else str(version),
            always=bool(always),
        )
        message.workers = whole_number("workers", 1 if workers is None else workers, 0, message.problems.append)
        message.shards = whole_number("shards", shards, 1, message.problems.append)
        if operator_options.get("retries") is not None:
            whole_number("retries", operator_options["retries"], 0, message.problems.append)
        message.problems.extend(_problems(message, operator_options))

        if isinstance(pipe_or_step, Step):
            set_steps(message, pipe_or_step, outputs)
            task = Task(self.job, message, pipe_or_step.calls, pipe_or_step.paths, operator_options)
        else:
            set_pipe(message, pipe_or_step, outputs)
            task = Task(self.job, message, pipe_or_step, list(message.pipe.sources), operator_options)
        self.tasks.append(task)
        return task

    def _id_of(self, earlier: Earlier) -> str:
        if isinstance(earlier, str):
            return earlier
        if not isinstance(earlier, Task) and id(earlier) not in _latest_tasks:
            raise TypeError(f"`after` takes the names of tasks, or tasks that are declared already, not {earlier!r}")
        return (self._tasks_of_functions.get(id(earlier)) or task_of(earlier)).id


def task_of(obj: object) -> Task:
    task = obj if isinstance(obj, Task) else _latest_tasks.get(id(obj))
    if task is None:
        raise TypeError(f"expected a job, a group, a task or a step, not {type(obj).__name__}")
    return task


def _problems(task: pb.Task, operator_options: Iterable[str]) -> Iterator[str]:
    if not _LEGAL_NAME.fullmatch(task.name):
        yield f"{task.name!r} cannot name a task; give it a `name` of up to 200 letters, digits, '_' and '-'"
    if task.always and task.group != "exit":
        yield "only an exit task can have `always=True`; move it to `job.exit`"
    for option in operator_options:
        if option in _RESERVED_OPTIONS:
            yield _RESERVED_OPTIONS[option]
        elif option != "retries" and (meant := _near_miss(option)):
            yield f"a task has no option `{option}`; did you mean `{meant}`?"


def _near_miss(option: str) -> str | None:
    """Our option that this one misspells, or names as other libraries do. None of Airflow's own comes this close."""
    word = re.sub(r"^(num|n|max)_", "", option.lower()).replace("retry", "retries")
    swapped = [ours for ours in _OUR_OPTIONS if sorted(ours) == sorted(word)]
    return next(iter(swapped or difflib.get_close_matches(word, _OUR_OPTIONS, n=1, cutoff=0.8)), None)
