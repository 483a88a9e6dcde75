"""Follows blobs through one task's steps: what is surely written where, and what concurrent branches share."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.queues import QueueEnds, Report
from airflow_pipeplugin.plan.walk import Walker

_STOP = None  # among the ways to leave a loop, beside the names of queues


@dataclass(slots=True)
class OuterRead:
    """A read that the task's own steps do not surely satisfy."""

    step: pb.Step
    name: str
    optional: bool
    history: bool
    doubt: pb.Step | None  # what may keep an earlier step from writing it


@dataclass(slots=True)
class _Branch:
    """What a run of steps does, as its concurrent siblings see it."""

    reads: dict[str, pb.Step] = field(default_factory=dict)
    writes: dict[str, pb.Step] = field(default_factory=dict)
    watched: list[OuterRead] = field(default_factory=list)  # reporters' reads that no sibling has met yet
    queues: QueueEnds = field(default_factory=QueueEnds)


class Flow(Walker):
    """Walks a tree of steps once. `given` holds the blobs that the task gets from outside.

    `sure` only grows along a sequence, so the blobs that survive an early exit are a prefix of it, of length `_cut`.
    """

    def __init__(
        self, root: pb.Step, outputs: Container[str], given: Container[str] = (), report: Report = lambda *_: None
    ) -> None:
        self.sure: dict[str, None] = {}
        self.doubts: dict[str, pb.Step] = {}  # why a blob that was written is not sure
        self.outer_reads: list[OuterRead] = []
        self.writers: dict[str, pb.Step] = {}  # the first of each blob, scratch ones too
        self.constant_bytes = 0
        self._outputs, self._given, self._report = outputs, given, report
        self._visible: dict[str, None] = {}  # what earlier steps may have written
        self._branch = _Branch()
        self._cut: int | None = None
        self._exits: dict[str | None, pb.Step] = {}  # the ways out of the innermost loop so far
        self._cancelled_by: pb.Step | None = None  # a concurrent step that may stop this one
        self._reporting = False
        self._block([root])
        self._take_exit()
        self._branch.queues.check_complete(report)
        self.written = self._branch.writes.keys()

    def visit(self, step: pb.Step) -> None:
        for problem in step.problems[:]:
            self._report(step, "bad-task", problem)
        super().visit(step)

    def on_op(self, step: pb.Step) -> None:
        branch, may_skip = self._branch, False
        for constant in step.constants[:]:
            self.constant_bytes += constant.size
        for read in step.reads[:]:
            name = read.name
            if not self._reporting:
                branch.reads.setdefault(name, step)
            if name not in self.sure or read.history:
                may_skip |= self._read_outer(step, read)
        for name in step.writes[:]:
            self._visible[name] = None
            self.writers.setdefault(name, step)
            branch.writes.setdefault(name, step)
            if may_skip:
                self.doubts[name] = step
            else:
                self.sure[name] = None

    def on_stop_if(self, step: pb.Step) -> None:
        self.on_op(step)
        self._may_leave({_STOP: step})

    def on_put(self, step: pb.Step) -> None:
        self._branch.queues.add(step, self._report, in_reporter=self._reporting)
        self._may_leave({step.queue.name: step})
        self.on_op(step)

    on_get = on_put

    def on_close(self, step: pb.Step) -> None:
        self._branch.queues.add(step, self._report, in_reporter=self._reporting)

    def on_step(self, step: pb.Step) -> None:
        self._block(step.steps)

    def on_every(self, step: pb.Step) -> None:
        outer, self._reporting = self._reporting, True
        self._block(step.steps)
        self._reporting = outer

    def on_parallel(self, step: pb.Step) -> None:
        self._concurrently([[child] for child in sorted(step.steps, key=_is_reporter)])

    def on_loop(self, step: pb.Step) -> None:
        outer, start = (self._cut, self._exits), len(self.sure)
        self._cut, self._exits = None, {}
        self._block(step.steps)
        if not step.HasField("count"):
            if not self._exits:
                self._report(step, "endless-loop", "nothing ends this loop; give it `times=`, a StopIf or a queue")
        elif step.count == 0:
            self._doubt(_pop_from(self.sure, start), step)
        self._take_exit()
        self._cut, self._exits = outer

    def on_instances(self, step: pb.Step) -> None:
        outer, cut, exits = self._branch, self._cut, self._exits
        self._branch, self._cut, self._exits = _Branch(), None, {}
        start, visible = len(self.sure), len(self._visible)
        self.visit_all(child for child in step.steps if child.kind == pb.Step.SETUP)
        set_up = len(self.sure)
        self._block([child for child in step.steps if child.kind not in (pb.Step.SETUP, pb.Step.FINISH)])
        if step.steps and step.steps[-1].kind == pb.Step.FINISH:  # it also runs after the body has left or was stopped
            self._take_exit()
            if self._cancelled_by is not None:
                self._doubt(_pop_from(self.sure, set_up), self._cancelled_by)
            self.visit(step.steps[-1])
        if step.count > 1:
            self._drop_scratch(step, start, visible)
        inner, self._branch = self._branch, outer
        _merge(outer, inner)
        outer.queues.then(inner.queues, self._report)
        self._cut, self._exits = self._cut if cut is None else cut, self._exits | exits

    def _drop_scratch(self, instances: pb.Step, start: int, visible: int) -> None:
        """Forget each instance's own blobs. Any other blob that they write is a conflict."""
        branch = self._branch
        _pop_from(self.sure, start)
        _pop_from(self._visible, visible)
        for name, writer in list(branch.writes.items()):
            if name in self._visible or name in self._given or name in self._outputs:
                problem = f"all {instances.count} instances write {name!r}; use a new name and gather through a queue"
                self._report(writer, "write-conflict", problem)
                self.sure[name] = self._visible[name] = None
            else:
                del branch.writes[name]
                branch.reads.pop(name, None)
        if self._cut is not None:
            self._cut = len(self.sure)

    def _block(self, steps: Iterable[pb.Step]) -> None:
        """Steps in order, with the reporters among them running alongside."""
        steps = list(steps)
        reporters = [[step] for step in steps if _is_reporter(step)]
        if reporters:
            self._concurrently([[step for step in steps if not _is_reporter(step)], *reporters])
        else:
            self.visit_all(steps)

    def _concurrently(self, sequences: Sequence[Sequence[pb.Step]]) -> None:
        """Walk branches that run at once. Reporters come last, and see what the others surely write."""
        outer, cut, exits, cancelled_by = self._branch, self._cut, self._exits, self._cancelled_by
        stoppers = [(steps, step) for steps in sequences for step in steps if step.stops]
        branches, endings, visible = [], [], []
        early: list[str] = []  # written before their branch can leave
        for steps in sequences:
            is_reporter = bool(steps) and _is_reporter(steps[0])
            if is_reporter:
                self.sure.update(dict.fromkeys(early))
                early.clear()
            stopper = next((step for branch, step in stoppers if branch is not steps), None)
            self._branch, self._cut, self._exits = _Branch(), None, {}
            self._cancelled_by = cancelled_by if stopper is None else stopper
            start, start_visible = len(self.sure), len(self._visible)
            self.visit_all(steps)
            safe = start if stopper is not None else len(self.sure) if self._cut is None else self._cut
            endings.append((_pop_from(self.sure, safe), self._exits))
            early += _pop_from(self.sure, start)
            visible += _pop_from(self._visible, start_visible)
            branches.append(self._branch)

        self._branch, self._cut, self._exits, self._cancelled_by = outer, cut, exits, cancelled_by
        joined = self._join(branches)
        self._visible.update(dict.fromkeys(visible))
        self.sure.update(dict.fromkeys(early))
        # A queue whose two ends both lie here ends a branch, and nothing further out.
        local = {name for _, ways in endings for name in ways if name is not _STOP and joined.queues.has_both(name)}
        for _, ways in endings:
            self._may_leave({name: step for name, step in ways.items() if name not in local})
        for late, ways in endings:
            if cause := next((step for name, step in ways.items() if name in local), None):
                self._doubt(late, cause)
            else:
                self.sure.update(dict.fromkeys(late))
        _merge(outer, joined)
        outer.queues.then(joined.queues, self._report)

    def _join(self, branches: Sequence[_Branch]) -> _Branch:
        joined = _Branch()
        for branch in branches:
            for name in branch.writes.keys() & joined.writes.keys():
                other = joined.writes[name].location.line
                problem = f"a concurrent branch also writes {name!r}, at line {other}; give each its own blob"
                self._report(branch.writes[name], "write-conflict", problem)
            _merge(joined, branch)
            joined.queues.beside(branch.queues, self._report)
        for branch in branches:
            for name, reader in branch.reads.items():
                if name in joined.writes and name not in branch.writes and self._could_read(reader, name):
                    other = joined.writes[name].location.line
                    problem = f"a concurrent branch writes {name!r}, at line {other}; pass it through a queue"
                    self._report(reader, "read-write-race", problem)
            for read in branch.watched:
                read.optional |= read.name in joined.writes and read.name not in branch.writes
        joined.watched = [read for read in joined.watched if not read.optional]
        return joined

    def _could_read(self, step: pb.Step, name: str) -> bool:
        """If not, the read is reported as undefined rather than as a race."""
        return name in self._visible or name in self._given or any(r.optional for r in step.reads if r.name == name)

    def _read_outer(self, step: pb.Step, read: pb.Read) -> bool:
        """Note the read, and say whether the step may be skipped: a reporter's is while its input is missing."""
        written = read.name in self._visible and not read.history
        outer = OuterRead(step, read.name, read.optional, read.history, self.doubts.get(read.name) if written else None)
        self.outer_reads.append(outer)
        if not self._reporting or read.optional:
            return False
        outer.optional = written
        self._branch.watched.append(outer)
        return read.name not in self._given

    def _may_leave(self, exits: dict[str | None, pb.Step]) -> None:
        if exits and self._cut is None:
            self._cut = len(self.sure)
        for way, step in exits.items():
            self._exits.setdefault(way, step)

    def _take_exit(self) -> None:
        """Go on from the point where the first exit so far may have been taken."""
        if self._cut is not None:
            self._doubt(_pop_from(self.sure, self._cut), self._exits.get(_STOP) or next(iter(self._exits.values())))

    def _doubt(self, names: Iterable[str], cause: pb.Step) -> None:
        self.doubts.update(dict.fromkeys(names, cause))


def _is_reporter(step: pb.Step) -> bool:
    return step.kind == pb.Step.EVERY


def _pop_from(names: dict[str, None], length: int) -> list[str]:
    """Shorten to `length`, and return what went, in order."""
    return [names.popitem()[0] for _ in range(len(names) - length)][::-1]


def _merge(into: _Branch, branch: _Branch) -> None:
    for name, step in branch.reads.items():
        into.reads.setdefault(name, step)
    for name, step in branch.writes.items():
        into.writes.setdefault(name, step)
    into.watched += branch.watched
