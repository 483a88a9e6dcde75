"""Joins declared tasks into a plan: whose version each reads, what it waits for, and an order to run them in."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.model import GROUPS, STOP
from airflow_pipeplugin.plan.paths import SinkPaths

_PHASES = ("init", "epoch", STOP, "download", "exit")


def link(plan: pb.Plan, declared: Mapping[str, Sequence[pb.Task]]) -> None:
    """Add the tasks of each group, and the stop conditions, to a plan that holds the job's own settings."""
    linker = _Linker(plan, declared)
    for group in _PHASES:
        linker.add_group(group, declared[group])
    for name in linker.writers:
        linker.add_writers(plan.results.add(name=name, optional=True), "exit", every_writer=True)


class _Linker:
    def __init__(self, plan: pb.Plan, declared: Mapping[str, Sequence[pb.Task]]) -> None:
        self.plan = plan
        self.params = {param.name for param in plan.params}
        self.external = list(plan.external)
        self.writers: dict[str, list[tuple[str, str]]] = {}  # the group and id of each so far, in order
        self.last_in_epoch = {name: task.id for task in declared["epoch"] for name in task.outputs}
        self.earlier_names: set[str] = set()

    def add_group(self, group: str, declared: Sequence[pb.Task]) -> None:
        into = self.plan.stops if group == STOP else self.plan.tasks
        sinks, ids = SinkPaths(declared), {task.id for task in declared}
        tasks = []
        for message in declared:
            task = into.add()
            task.CopyFrom(message)
            upstream = self._link_inputs(task, group) + self._named(task, ids)
            if task.HasField("pipe"):
                upstream += [writer for path in task.pipe.sources for writer in sinks.writers(path)]
            task.upstream.extend(dict.fromkeys(other for other in upstream if other != task.id))
            for name in task.outputs[:]:
                self.writers.setdefault(name, []).append((group, task.id))
            tasks.append(task)
        self.earlier_names.update(ids, (task.name for task in tasks))
        if not _is_in_order(tasks):
            rank = _run_order(tasks)
            into.sort(key=lambda task: (GROUPS.index(task.group), rank.get(task.id, 0)))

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
        inputs = task.inputs[:]
        for blob in inputs:
            self.add_writers(blob, group, every_writer=task.always)  # after a failure the latest may be missing
        latest = (blob.writers[0] for blob in inputs if blob.writers)
        return [w.task for w in latest if w.kind == pb.Writer.THIS and w.task.partition(".")[0] == group]

    def _named(self, task: pb.Task, ids: set[str]) -> list[str]:
        """The tasks of the same group that `after=` names. Those of an earlier group have ended anyway."""
        found = []
        for name in task.after[:]:
            other = name if name in ids else f"{task.group}.{name}"
            if other in ids and other != task.id:
                found.append(other)
            elif name not in self.earlier_names:
                task.problems.append(f"`after` names {name!r}; name another task of this group or of an earlier one")
        return found


def _kind(writer_group: str, reader_group: str) -> pb.Writer.Kind:
    return pb.Writer.LAST if writer_group == "epoch" and reader_group in ("download", "exit") else pb.Writer.THIS


def _is_in_order(tasks: Sequence[pb.Task]) -> bool:
    seen: set[str] = set()
    for task in tasks:
        if not seen.issuperset(task.upstream[:]):
            return False
        seen.add(task.id)
    return True


def _run_order(tasks: Sequence[pb.Task]) -> dict[str, int]:
    """Each task's rank, as near to the declared order as its edges allow. A cycle is noted as a problem, and cut."""
    waiting = [set(task.upstream) for task in tasks]
    followers = defaultdict(list)
    for index, task in enumerate(tasks):
        for other in task.upstream:
            followers[other].append(index)
    ready = [index for index, others in enumerate(waiting) if not others]
    rank: dict[str, int] = {}
    while ready or any(waiting):
        index = heapq.heappop(ready) if ready else _cut_cycle(tasks, waiting)
        rank.setdefault(tasks[index].id, len(rank))
        for follower in followers.pop(tasks[index].id, ()):
            if waiting[follower] == {tasks[index].id}:
                heapq.heappush(ready, follower)
            waiting[follower].discard(tasks[index].id)
    return rank


def _cut_cycle(tasks: Sequence[pb.Task], waiting: list[set[str]]) -> int:
    """Free the first-declared task of some cycle, and return its index."""
    stuck = {task.id: index for index, task in enumerate(tasks) if waiting[index]}
    trail: dict[int, int] = {}
    index = min(stuck.values())
    while index not in trail:
        trail[index] = len(trail)
        index = stuck[min(waiting[index])]
    cycle = list(trail)[trail[index] :]
    names = ", ".join(tasks[member].name for member in cycle)
    first = min(cycle)
    tasks[first].problems.append(f"these tasks wait for each other: {names}; drop an `after` or a read among them")
    waiting[first].clear()
    return first
