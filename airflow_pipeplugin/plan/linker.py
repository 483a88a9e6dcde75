"""Joins declared tasks into a plan: whose version each reads, what it waits for, and an order to run them in."""

import copy
import heapq
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.groups import Task
from airflow_pipeplugin.plan.model import STOP
from airflow_pipeplugin.plan.paths import SinkPaths

_PHASES = ("init", "epoch", STOP, "download", "exit")


def link(plan: pb.Plan, declared: Mapping[str, Sequence[Task]]) -> None:
    """Add the tasks of each group, and the stop conditions, to a plan that holds the job's own settings."""
    linker = _Linker(plan, declared)
    for group in _PHASES:
        linker.add_group(group, declared[group])
    for name in linker.writers:
        linker.add_writers(plan.results.add(name=name, optional=True), "exit", every_writer=True)


class _Linker:
    def __init__(self, plan: pb.Plan, declared: Mapping[str, Sequence[Task]]) -> None:
        self.plan = plan
        self.params = {param.name for param in plan.params}
        self.external = list(plan.external)
        self.writers: dict[str, list[tuple[str, str]]] = {}  # the group and id of each so far, in order
        self.last_in_epoch = {name: task.id for task in declared["epoch"] for name in task.message.outputs}
        self.earlier_names: set[str] = set()

    def add_group(self, group: str, declared: Sequence[Task]) -> None:
        ids, sinks = {task.id for task in declared}, SinkPaths()
        for task in declared:
            if task.message.pipe.sink:
                sinks.add(task.message)
        linked = []
        for task in declared:
            message = copy.deepcopy(task.message)
            upstream = self._link_inputs(message, group) + self._named(message, ids)
            upstream += [writer.id for path in task.paths for writer in sinks.writers(path)]
            message.upstream.extend(dict.fromkeys(other for other in upstream if other != task.id))
            for name in message.outputs:
                self.writers.setdefault(name, []).append((group, task.id))
            linked.append(message)
        self.earlier_names.update(ids, (message.name for message in linked))
        for message in _in_running_order(linked):
            (self.plan.stops if group == STOP else self.plan.tasks).add().CopyFrom(message)

    def add_writers(self, blob: pb.Input, group: str, *, every_writer: bool) -> None:
        """List where the blob may come from, for a reader in `group` that is declared after all the writers so far."""
        name, add = blob.name, blob.writers.add
        written = self.writers.get(name, ())
        if blob.history:
            if group != "init" and (last := self.last_in_epoch.get(name)):
                add(kind=_kind("epoch", group) if ("epoch", last) in written else pb.Writer.PREVIOUS, task=last)
            return
        if group == "epoch" and name in self.last_in_epoch and not (written and written[-1][0] == "epoch"):
            add(kind=pb.Writer.PREVIOUS, task=self.last_in_epoch[name])
        for writer_group, writer in reversed(written if every_writer else written[-1:]):
            add(kind=_kind(writer_group, group), task=writer)
        if written and not every_writer:
            return
        if name in self.params:
            add(kind=pb.Writer.PARAM)
        elif any(fnmatchcase(name, pattern) for pattern in self.external):
            add(kind=pb.Writer.EXTERNAL)

    def _link_inputs(self, task: pb.Task, group: str) -> list[str]:
        """Returns the tasks of the same group that it reads from."""
        for blob in task.inputs:
            self.add_writers(blob, group, every_writer=task.always)  # after a failure the latest may be missing
        latest = (blob.writers[0] for blob in task.inputs if blob.writers)
        return [w.task for w in latest if w.kind == pb.Writer.THIS and w.task.partition(".")[0] == group]

    def _named(self, task: pb.Task, ids: set[str]) -> list[str]:
        """The tasks of the same group that `after=` names. Those of an earlier group have ended anyway."""
        found = []
        for name in task.after:
            other = name if name in ids else f"{task.group}.{name}"
            if other in ids and other != task.id:
                found.append(other)
            elif name not in self.earlier_names:
                task.problems.append(f"`after` names {name!r}; name another task of this group or of an earlier one")
        return found


def _kind(writer_group: str, reader_group: str) -> pb.Writer.Kind:
    return pb.Writer.LAST if writer_group == "epoch" and reader_group in ("download", "exit") else pb.Writer.THIS


def _in_running_order(tasks: Sequence[pb.Task]) -> Iterator[pb.Task]:
    """As near to the declared order as the edges allow."""
    sorter = _sorter(tasks)
    ready: list[int] = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        index = heapq.heappop(ready)
        sorter.done(index)
        yield tasks[index]


def _sorter(tasks: Sequence[pb.Task]) -> TopologicalSorter[int]:
    """Of the tasks' indices. Each cycle is noted as a problem of its first task, and cut there."""
    index_of = {task.id: index for index, task in reversed(list(enumerate(tasks)))}  # of duplicates, the first
    waits_for = {index: [index_of[other] for other in task.upstream] for index, task in enumerate(tasks)}
    while True:
        sorter = TopologicalSorter(waits_for)
        try:
            sorter.prepare()
            return sorter
        except CycleError as error:
            cycle = sorted(set(error.args[1]))
            names = ", ".join(tasks[index].name for index in cycle)
            problem = f"these tasks wait for each other: {names}; drop an `after` or a read among them"
            tasks[cycle[0]].problems.append(problem)
            waits_for[cycle[0]] = []
