"""Checks that each queue of a task has both ends, that they agree, and that they run at the same time."""

from collections.abc import Callable

from airflow_pipeplugin.plan import plan_pb2 as pb

Report = Callable[[pb.Step, str, str], None]  # the step, the finding's code, its message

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
        self._add(step, report, in_sequence=True)

    def then(self, later: "QueueEnds", report: Report) -> None:
        """Take in steps that start once these have ended."""
        for ends in later._ends.values():
            for step in ends.values():
                self._check_not_after_opposite(step, report)
        self.beside(later, report)

    def beside(self, other: "QueueEnds", report: Report) -> None:
        """Take in steps that run at the same time as these."""
        for ends in other._ends.values():
            for step in ends.values():
                self._add(step, report, in_sequence=False)

    def has_both(self, name: str) -> bool:
        return self._ends.get(name, {}).keys() >= _OPPOSITE.keys()

    def check_complete(self, report: Report) -> None:
        """Once the whole task has been taken in."""
        for name, ends in self._ends.items():
            first = next(iter(ends.values()))
            if first.queue.capacity < 1:
                report(first, _CODE, f"queue {name!r} can hold no record; give it a capacity of at least 1")
            for kind, role, method in ((pb.Step.PUT, "writer", "put"), (pb.Step.GET, "reader", "get")):
                if kind not in ends:
                    report(first, _CODE, f"queue {name!r} has no {role} in this task; add a branch with its `{method}`")

    def _add(self, step: pb.Step, report: Report, *, in_sequence: bool) -> None:
        if in_sequence:
            self._check_not_after_opposite(step, report)
        ends = self._ends.setdefault(step.queue.name, {})
        first = next(iter(ends.values()), step)
        if first.queue != step.queue:
            problem = f"another queue is also called {step.queue.name!r}, at line {first.location.line}; rename one"
            report(step, _CODE, problem)
        ends.setdefault(step.kind, step)

    def _check_not_after_opposite(self, step: pb.Step, report: Report) -> None:
        if earlier := self._ends.get(step.queue.name, {}).get(_OPPOSITE.get(step.kind, pb.Step.OP)):
            problem = f"this end of queue {step.queue.name!r} runs after its other end, at line {earlier.location.line}"
            report(step, _CODE, f"{problem}, never beside it; put them in two branches of a Parallel")
