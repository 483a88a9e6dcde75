"""Tasks that write the same blob or the same folder."""

from collections.abc import Iterator, Sequence

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.findings import Finding
from airflow_pipeplugin.plan.paths import SinkPaths


def shared_sinks(plan: pb.Plan) -> Iterator[Finding]:
    """A folder inside another task's counts too, as readers of the outer one would take both."""
    sinks = SinkPaths()
    for task in plan.tasks:
        if task.pipe.sink:
            for other in sinks.writers(task.pipe.sink)[:1]:
                problem = f"{task.pipe.sink!r} is, holds or lies in the folder that {other.id} writes"
                yield Finding.at(task.location, "write-conflict", f"{problem}; give each task its own", task.id)
            sinks.add(task)


def unordered_writers(tasks: Sequence[pb.Task]) -> Iterator[Finding]:
    """Of one group's tasks, given in running order. It is enough that each writer waits for the one before it."""
    position = {task.id: index for index, task in enumerate(tasks)}
    latest: dict[str, pb.Task] = {}

    def waits_for(task: pb.Task, other: pb.Task) -> bool:
        seen: set[str] = set()
        pending = [task]
        while pending:
            upstream = pending.pop().upstream
            if other.id in upstream:
                return True
            fresh = [name for name in upstream if name not in seen and position[name] > position[other.id]]
            seen.update(fresh)
            pending += (tasks[position[name]] for name in fresh)
        return False

    for task in tasks:
        for name in task.outputs:
            other, latest[name] = latest.get(name), task
            if other is not None and other.id != task.id and not waits_for(task, other):
                problem = f"{other.id} also writes {name!r}, at line {other.location.line}, and nothing orders the two"
                remedy = f"rename one output, or add after=[{other.name!r}]"
                yield Finding.at(task.location, "write-conflict", f"{problem}; {remedy}", task.id)
