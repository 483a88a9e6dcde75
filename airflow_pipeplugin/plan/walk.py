"""The one way through a plan, shared by the analyzer and the printer."""

from collections.abc import Iterable, Sequence

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.model import GROUPS, STOP

_HANDLERS = {number: f"on_{name.lower()}" for name, number in pb.Step.Kind.items()}


class Walker:
    """Visits groups, tasks and steps in the order in which they run.

    A step goes to the method named after its kind, such as `on_loop`, or to `on_step` if there is none.
    """

    def on_plan(self, plan: pb.Plan) -> None:
        for group in GROUPS:
            self.on_group(group, tasks_of(plan, group))

    def on_group(self, name: str, tasks: Sequence[pb.Task]) -> None:
        for task in tasks:
            if task.group == STOP:
                self.on_stop(task)
            else:
                self.on_task(task)

    def on_stop(self, condition: pb.Task) -> None:
        self.on_task(condition)

    def on_task(self, task: pb.Task) -> None:
        if task.HasField("step"):
            self.visit(task.step)

    def on_step(self, step: pb.Step) -> None:
        self.visit_all(step.steps)

    def visit(self, step: pb.Step) -> None:
        getattr(self, _HANDLERS[step.kind], self.on_step)(step)

    def visit_all(self, steps: Iterable[pb.Step]) -> None:
        for step in steps:
            self.visit(step)


def tasks_of(plan: pb.Plan, group: str) -> list[pb.Task]:
    """A group's tasks. The stop conditions close each epoch."""
    return [*(task for task in plan.tasks if task.group == group), *(plan.stops if group == "epoch" else ())]
