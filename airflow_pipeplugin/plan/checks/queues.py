"""Checks that each queue of a task has both ends, that they agree, and that they run at the same time."""

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.findings import Report

_CODE = "queue-misuse"
_OPPOSITE = {pb.Step.PUT: pb.Step.GET, pb.Step.GET: pb.Step.PUT}


class QueueEnds:
    """For each queue, the first put, get and close in some run of steps."""

    def __init__(self) -> None:
        self._ends: dict[str, dict[pb.Step.Kind, pb.Step]] = {}

    def add(self, step: pb.Step, report: Report, *, in_reporter: bool) -> None:
        """Take in a step that follows the earlier ones."""
        queue, names = step.queue, len(step.reads) + len(step.writes)
        if step.kind != pb.Step.CLOSE and names != len(queue.fields):
            problem = f"queue {queue.name!r} has the fields {list(queue.fields)}, but this step names {names} blob(s)"
            report(step, _CODE, f"{problem}; name one for each field")
        if step.kind != pb.Step.CLOSE and in_reporter:
            problem = f"a reporter ends after its siblings, so they would wait for its end of queue {queue.name!r}"
            report(step, _CODE, f"{problem}; use a Loop in a branch of its own")
        self._check_not_after_opposite(step, report)
        self._add(step, report)

    def check_order(self, later: QueueEnds, report: Report) -> None:
        """Check steps that start once these have ended."""
        for step in later._steps():
            self._check_not_after_opposite(step, report)

    def include(self, other: QueueEnds, report: Report) -> None:
        for step in other._steps():
            self._add(step, report)

    def complete(self) -> set[str]:
        """The queues that have both ends here."""
        return {name for name, ends in self._ends.items() if ends.keys() >= _OPPOSITE.keys()}

    def check_complete(self, report: Report) -> None:
        """Once the whole task has been taken in."""
        for name, ends in self._ends.items():
            first = next(iter(ends.values()))
            if first.queue.capacity < 1:
                report(first, _CODE, f"queue {name!r} can hold no record; give it a capacity of at least 1")
            for kind, role, method in ((pb.Step.PUT, "writer", "put"), (pb.Step.GET, "reader", "get")):
                if kind not in ends:
                    report(first, _CODE, f"queue {name!r} has no {role} in this task; add a branch with its `{method}`")

    def _steps(self) -> list[pb.Step]:
        return [step for ends in self._ends.values() for step in ends.values()]

    def _add(self, step: pb.Step, report: Report) -> None:
        ends = self._ends.setdefault(step.queue.name, {})
        first = next(iter(ends.values()), step)
        if first.queue != step.queue:
            problem = f"another queue is also called {step.queue.name!r}, at line {first.location.line}; rename one"
            report(step, _CODE, problem)
        ends.setdefault(step.kind, step)

    def _check_not_after_opposite(self, step: pb.Step, report: Report) -> None:
        if step.kind in _OPPOSITE and (earlier := self._ends.get(step.queue.name, {}).get(_OPPOSITE[step.kind])):
            problem = f"this end of queue {step.queue.name!r} runs after its other end, at line {earlier.location.line}"
            report(step, _CODE, f"{problem}, never beside it; put them in two branches of a Parallel")
