"""The groups of a job, to which users add tasks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload
from weakref import WeakValueDictionary

from airflow_pipeplugin.plan.calls import Inputs, Names, bind
from airflow_pipeplugin.plan.constants import name_of
from airflow_pipeplugin.plan.model import CompiledJob
from airflow_pipeplugin.plan.steps import Op, Step
from airflow_pipeplugin.plan.tasks import Declaration, declare

if TYPE_CHECKING:
    from airflow_pipeplugin.data.pipe import Pipe

Function = TypeVar("Function", bound=Callable[..., Any])

# A decorated function stays as it is, so its task is looked up by the function's id. The task keeps it alive.
_tasks_of_functions: WeakValueDictionary[int, "Task"] = WeakValueDictionary()


class Owner(Protocol):
    def compile(self) -> CompiledJob: ...


@dataclass(frozen=True, eq=False)
class Task:
    """A declared task, for `after=`, `analyze` and `to_string`."""

    job: Owner
    declaration: Declaration

    @property
    def id(self) -> str:
        return self.declaration.message.id


class Group:
    """One of a job's four groups of tasks."""

    def __init__(self, job: Owner, name: str) -> None:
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
        names = [other if isinstance(other, str) else task_of(other).id for other in others]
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


def task_of(obj: object) -> Task:
    task = obj if isinstance(obj, Task) else _tasks_of_functions.get(id(obj))
    if task is None:
        raise TypeError(f"expected a job, a group, a task or a step, not {type(obj).__name__}")
    return task
