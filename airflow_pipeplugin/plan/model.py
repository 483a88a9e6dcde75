"""A compiled job: the plan, and beside it the objects that a message cannot hold."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow_pipeplugin.plan import plan_pb2 as pb

if TYPE_CHECKING:
    from airflow_pipeplugin.data.pipe import Pipe
    from airflow_pipeplugin.plan.calls import Call
    from airflow_pipeplugin.plan.findings import Finding

GROUPS = ("init", "epoch", "download", "exit")
STOP = "stop"  # the group of the stop conditions


class History[Value](Sequence[Value]):
    """As a parameter's annotation: the blob's value at the end of each epoch so far, as a lazy sequence."""


@dataclass(frozen=True)
class Node:
    """Where tasks run: an Airflow queue and, if it has one, a workspace that only this node can reach."""

    queue: str | None = None
    workspace: str | os.PathLike[str] | None = None


@dataclass(frozen=True, eq=False)
class CompiledJob:
    """What the runners take. `objects` and `options` are keyed by task id."""

    plan: pb.Plan
    objects: Mapping[str, Pipe | Sequence[Call]]  # a task's pipe, or the calls of its ops in the plan's order
    options: Mapping[str, Mapping[str, Any]]  # for the task's operator; `retries` is there only if the user set it
    params: Mapping[str, Any]
    nodes: Mapping[str, Node]
    seed: int
    workspace: str | None
    allow_pickle: bool
    commit_every: float
    warnings: Sequence[Finding] = ()  # once it has been checked

    @cached_property
    def tasks(self) -> dict[str, pb.Task]:
        """Tasks and stop conditions by id."""
        return {task.id: task for task in (*self.plan.tasks, *self.plan.stops)}

    def group(self, name: str) -> list[pb.Task]:
        """A group's tasks, in an order in which they can run."""
        return [task for task in self.plan.tasks if task.group == name]

    def pipe(self, task: pb.Task) -> Pipe | None:
        body = self.objects[task.id]
        return None if isinstance(body, Sequence) else body

    def calls(self, task: pb.Task) -> Sequence[Call]:
        body = self.objects[task.id]
        return body if isinstance(body, Sequence) else ()

    def phases(self, task: pb.Task) -> list[tuple[str | None, bool]]:
        """The name of each of a task's phases, and whether it runs once for each shard."""
        pipe = self.pipe(task)
        if pipe is None or task.shards <= 1:
            return [(None, False)]
        from airflow_pipeplugin.data.engine.phases import phases

        return list(phases(pipe))

    def last_phase(self, task: pb.Task) -> str | None:
        """The one that gives the task's outputs."""
        return self.phases(task)[-1][0]

    def phases_and_shards(self, task: pb.Task) -> list[tuple[str | None, int | None]]:
        """All that a runner must run for a task, in order."""
        shards = range(task.shards)
        return [(phase, shard) for phase, mapped in self.phases(task) for shard in (shards if mapped else [None])]


def own_workspace(plan: pb.Plan, task: pb.Task) -> str | None:
    """The node's workspace that holds a task's outputs, or None for the shared one, where download tasks publish."""
    return None if task.group == "download" else node_workspace(plan, task)


def node_workspace(plan: pb.Plan, task: pb.Task) -> str | None:
    """The workspace that a task can reach besides the shared one."""
    return next((node.workspace or None for node in plan.nodes if node.name == task.node), None)


def required_inputs(plan: pb.Plan) -> list[str]:
    """The external blobs without which a run cannot start."""
    return sorted(
        {
            blob.name
            for task in (*plan.tasks, *plan.stops)
            for blob in task.inputs
            if not blob.optional and any(writer.kind == pb.Writer.EXTERNAL for writer in blob.writers)
        }
    )
