"""Follows blobs through one task's steps: which are surely written where, and which must come from outside."""

from collections import ChainMap
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass, field

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.checks.branches import Branch, OuterRead, join
from airflow_pipeplugin.plan.findings import Report
from airflow_pipeplugin.plan.walk import Walker

_STOP = None  # among the ways to leave a loop, beside the names of queues


class _Stack(dict[str, None]):
    """A set of blob names that can be cut back to an earlier length."""

    def push(self, names: Iterable[str]) -> None:
        self.update(dict.fromkeys(names))

    def cut(self, length: int) -> list[str]:
        """Returns what went, in order."""
        return [self.popitem()[0] for _ in range(len(self) - length)][::-1]


@dataclass(slots=True)
class _Exits:
    """The ways out of the innermost loop so far, each with its first step."""

    ways: dict[str | None, pb.Step] = field(default_factory=dict)
    safe: int | None = None  # how many blobs were sure at the first; only those survive an early exit


class Flow(Walker):
    """Walks a tree of steps once.

    `given` holds the blobs that the task is sure to get. Without it, the walk finds out which the task must ask for.
    """

    def __init__(
        self,
        root: pb.Step,
        outputs: Container[str],
        given: Collection[str] | None = None,
        report: Report = lambda *finding: None,
    ) -> None:
        self.sure = _Stack()  # what earlier steps have written, whichever way they went
        self.doubts: dict[str, pb.Step] = {}  # why a blob that was written is not sure
        self.outer_reads: list[OuterRead] = []
        self.writers: dict[str, pb.Step] = {}  # the first of each blob, scratch ones too
        self._outputs, self._given, self._report = outputs, given, report
        self._possible = _Stack()  # what earlier steps may have written
        self._existing = ChainMap(self._possible, dict.fromkeys(given or ()))
        self._branch, self._exits = Branch(), _Exits()
        self._stopped_by: pb.Step | None = None  # a concurrent step that may stop this one
        self._reporting = False

        self._block([root])
        self._take_exit()
        self._branch.queues.check_complete(report)
        self.written = self._branch.writes.keys()

    def on_op(self, step: pb.Step) -> None:
        may_skip = False
        for read in step.reads:
            if not self._reporting:
                self._branch.reads.setdefault(read.name, step)
            if read.name not in self.sure or read.history:
                may_skip |= self._read_outer(step, read)
        for name in step.writes:
            self._possible[name] = None
            self.writers.setdefault(name, step)
            self._branch.writes.setdefault(name, step)
            if may_skip:
                self.doubts[name] = step
            else:
                self.sure[name] = None

    def on_stop_if(self, step: pb.Step) -> None:
        self.on_op(step)
        self._may_leave(_STOP, step)

    def on_put(self, step: pb.Step) -> None:
        self._branch.queues.add(step, self._report, in_reporter=self._reporting)
        self._may_leave(step.queue.name, step)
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
        outer, self._exits = self._exits, _Exits()
        start = len(self.sure)
        self._block(step.steps)
        if not step.HasField("count"):
            if not self._exits.ways:
                self._report(step, "endless-loop", "nothing ends this loop; give it `times=`, a StopIf or a queue")
        elif step.count == 0:
            self._doubt(self.sure.cut(start), step)
        self._take_exit()
        self._exits = outer

    def on_instances(self, step: pb.Step) -> None:
        outer_branch, self._branch = self._branch, Branch()
        outer_exits, self._exits = self._exits, _Exits()
        start, start_possible = len(self.sure), len(self._possible)
        self.visit_all(child for child in step.steps if child.kind == pb.Step.SETUP)
        set_up = len(self.sure)
        self._block([child for child in step.steps if child.kind not in (pb.Step.SETUP, pb.Step.FINISH)])
        if step.steps and step.steps[-1].kind == pb.Step.FINISH:  # it also runs after the body has left or was stopped
            self._take_exit()
            if self._stopped_by is not None:
                self._doubt(self.sure.cut(set_up), self._stopped_by)
            self.visit(step.steps[-1])
        if step.count > 1:
            self.sure.cut(start)
            self._possible.cut(start_possible)
            self._drop_scratch(step)

        outer_branch.then(self._branch, self._report)
        safe = self._exits.safe if outer_exits.safe is None else outer_exits.safe
        self._branch, self._exits = outer_branch, _Exits(self._exits.ways | outer_exits.ways, safe)

    def _drop_scratch(self, instances: pb.Step) -> None:
        """Forget each instance's own blobs. Any other blob that they write is a conflict."""
        for name, writer in list(self._branch.writes.items()):
            if name in self._existing or name in self._outputs:
                problem = f"all {instances.count} instances write {name!r}; use a new name and gather through a queue"
                self._report(writer, "write-conflict", problem)
                self.sure[name] = self._possible[name] = None
            else:
                del self._branch.writes[name]
                self._branch.reads.pop(name, None)
        if self._exits.ways:
            self._exits.safe = len(self.sure)

    def _block(self, steps: Sequence[pb.Step]) -> None:
        """Steps in order, with the reporters among them running alongside."""
        reporters = [[step] for step in steps if _is_reporter(step)]
        if reporters:
            self._concurrently([[step for step in steps if not _is_reporter(step)], *reporters])
        else:
            self.visit_all(steps)

    def _concurrently(self, sequences: Sequence[Sequence[pb.Step]]) -> None:
        """Walk sequences that run at once. Reporters come last, and see what the others surely write."""
        outer = self._branch, self._exits, self._stopped_by
        stoppers = [(steps, step) for steps in sequences for step in steps if step.stops]
        branches: list[Branch] = []
        possible: list[str] = []
        early: list[str] = []  # written before their branch can end early
        endings: list[tuple[list[str], _Exits]] = []  # for each branch, what it writes later, and its ways out
        for steps in sequences:
            if steps and _is_reporter(steps[0]):
                self.sure.push(early)
                early.clear()
            stopper = next((step for others, step in stoppers if others is not steps), None)
            self._branch, self._exits, self._stopped_by = Branch(), _Exits(), stopper or outer[2]
            start, start_possible = len(self.sure), len(self._possible)
            self.visit_all(steps)
            safe = start if stopper else self._exits.safe
            endings.append(([] if safe is None else self.sure.cut(safe), self._exits))
            early += self.sure.cut(start)
            possible += self._possible.cut(start_possible)
            branches.append(self._branch)

        self._branch, self._exits, self._stopped_by = outer
        joined = join(branches, self._existing, self._report)
        self._branch.then(joined, self._report)
        self._possible.push(possible)
        self.sure.push(early)
        self._end_branches(endings, joined.queues.complete())

    def _end_branches(self, endings: Sequence[tuple[list[str], _Exits]], own_queues: Container[str | None]) -> None:
        """A queue whose two ends both lie in these branches ends one of them. Any other exit also leaves the loop."""
        for _, exits in endings:
            for way, step in exits.ways.items():
                if way not in own_queues:
                    self._may_leave(way, step)
        for late, exits in endings:
            if cause := next((step for way, step in exits.ways.items() if way in own_queues), None):
                self._doubt(late, cause)
            else:
                self.sure.push(late)

    def _read_outer(self, step: pb.Step, read: pb.Read) -> bool:
        """Note the read, and say whether the step may be skipped: a reporter's is while its input is missing."""
        written = read.name in self._possible and not read.history
        outer = OuterRead(step, read.name, read.optional, read.history, self.doubts.get(read.name) if written else None)
        self.outer_reads.append(outer)
        if not self._reporting or read.optional:
            return False
        outer.optional = written
        self._branch.watched.append(outer)
        return self._given is not None and read.name not in self._given

    def _may_leave(self, way: str | None, step: pb.Step) -> None:
        if self._exits.safe is None:
            self._exits.safe = len(self.sure)
        self._exits.ways.setdefault(way, step)

    def _take_exit(self) -> None:
        """Go on from the point where the first exit so far may have been taken."""
        ways, safe = self._exits.ways, self._exits.safe
        if safe is not None:
            self._doubt(self.sure.cut(safe), ways.get(_STOP) or next(iter(ways.values())))

    def _doubt(self, names: Iterable[str], cause: pb.Step) -> None:
        self.doubts.update(dict.fromkeys(names, cause))


def _is_reporter(step: pb.Step) -> bool:
    return step.kind == pb.Step.EVERY
