"""A plan as text. It needs only the message, so a stored plan prints without the user's code."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, takewhile
from typing import Literal

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.model import STOP
from airflow_pipeplugin.plan.walk import Walker, tasks_of

Style = Literal["python", "compact"]


def print_plan(plan: pb.Plan, style: Style = "python", factor_prefixes: bool = False) -> str:
    return _print(_Printer.on_plan, plan, style, factor_prefixes)


def print_group(plan: pb.Plan, name: str, style: Style = "python", factor_prefixes: bool = False) -> str:
    return _print(lambda printer, tasks: printer.on_group(name, tasks), tasks_of(plan, name), style, factor_prefixes)


def print_task(task: pb.Task, style: Style = "python", factor_prefixes: bool = False) -> str:
    return _print(_Printer.on_stop if task.group == STOP else _Printer.on_task, task, style, factor_prefixes)


def print_step(step: pb.Step, style: Style = "python", factor_prefixes: bool = False) -> str:
    return _print(_Printer.visit, step, style, factor_prefixes)


def _print[Part](walk: Callable[[_Printer, Part], None], part: Part, style: Style, factor_prefixes: bool) -> str:
    if style not in ("python", "compact"):
        raise ValueError(f"style must be 'python' or 'compact', not {style!r}")
    printer = _Printer(compact=style == "compact", factor_prefixes=factor_prefixes)
    walk(printer, part)
    return "\n".join(printer.lines)


class _Printer(Walker):
    def __init__(self, *, compact: bool, factor_prefixes: bool) -> None:
        self.compact, self.factor_prefixes = compact, factor_prefixes
        self.lines: list[str] = []
        self.depth = 0

    def on_plan(self, plan: pb.Plan) -> None:
        settings = [repr(plan.name), f"max_epochs={plan.max_epochs}"]
        if plan.params:
            settings.append(f"params={{{', '.join(f'{param.name!r}: {param.text}' for param in plan.params)}}}")
        if plan.external:
            settings.append(f"external={list(plan.external)}")
        with self.block(self.heading("Job", settings) + ("" if self.compact else " as job")):
            super().on_plan(plan)

    def on_group(self, name: str, tasks: Sequence[pb.Task]) -> None:
        with self.block(name if self.compact else f"job.{name}"):
            super().on_group(name, tasks)

    def on_stop(self, condition: pb.Task) -> None:
        self.line(_call("stop_when", [self.invocation(condition.step)]))

    def on_task(self, task: pb.Task) -> None:
        settings = list(_settings(task))
        is_plain_op = task.HasField("step") and task.step.function == task.name and task.step.writes == task.outputs
        if self.compact and (is_plain_op or (task.HasField("pipe") and task.outputs == [task.name])):
            self.body(task)
            self.lines[-1] += _escape(f"  # {', '.join(settings)}") if settings else ""
            return
        with self.block(self.heading("Task", [repr(task.name), *settings, f"outputs=[{self.names(task.outputs)}]"])):
            self.body(task)

    def body(self, task: pb.Task) -> None:
        if task.HasField("pipe"):
            self.assign(task.outputs, _pipe(task.pipe))
        super().on_task(task)

    def visit(self, step: pb.Step) -> None:
        if step.debug:
            with self.block(self.heading("debug", [])):
                super().visit(step)
        else:
            super().visit(step)

    def on_op(self, step: pb.Step) -> None:
        self.assign(step.writes, self.invocation(step))

    def on_stop_if(self, step: pb.Step) -> None:
        self.line(_call("StopIf", [step.reads[0].name]))

    def on_put(self, step: pb.Step) -> None:
        self.line(_call(f"{step.queue.name}.put", [self.names(read.name for read in step.reads)]))

    def on_get(self, step: pb.Step) -> None:
        self.assign(step.writes, _call(f"{step.queue.name}.get", [f"n={step.count}"] if step.count else []))

    def on_close(self, step: pb.Step) -> None:
        self.line(_call(f"{step.queue.name}.close", []))

    def on_step(self, step: pb.Step) -> None:
        """Any step that holds others."""
        count = f"times={step.count}" if step.kind == pb.Step.LOOP and not self.compact else str(step.count)
        arguments = [count if step.HasField("count") else "", f"{step.seconds:g}" if step.seconds else ""]
        with self.block(self.heading(pb.Step.Kind.Name(step.kind).title(), arguments)):
            super().on_step(step)

    def invocation(self, op: pb.Step) -> str:
        reads = self.names(f"History({read.name})" if read.history else read.name for read in op.reads)
        return _call(op.function, [reads, *map(_argument, op.constants)])

    def heading(self, kind: str, arguments: Iterable[str]) -> str:
        return _call(kind.lower(), arguments).removesuffix("()") if self.compact else _call(kind, arguments)

    def names(self, names: Iterable[str]) -> str:
        return ", ".join(_factored(names) if self.factor_prefixes else names)

    def assign(self, targets: Iterable[str], value: str) -> None:
        self.line(" = ".join(filter(None, [self.names(targets), value])))

    def line(self, text: str) -> None:
        self.lines.append(" " * self.depth * (2 if self.compact else 4) + _escape(text))

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"with {header}:")
        self.depth, length = self.depth + 1, len(self.lines)
        yield
        if len(self.lines) == length:
            self.line("pass")
        self.depth -= 1


def _settings(task: pb.Task) -> Iterator[str]:
    if task.node:
        yield f"node={task.node!r}"
    if task.after:
        yield f"after={list(task.after)}"
    if task.workers != 1:
        yield f"workers={task.workers}"
    if task.shards != 1:
        yield f"shards={task.shards}"
    if task.HasField("version"):
        yield f"version={task.version!r}"
    if task.always:
        yield "always=True"


def _call(function: str, arguments: Iterable[str]) -> str:
    return f"{function}({', '.join(filter(None, arguments))})"


def _pipe(pipe: pb.Pipe) -> str:
    def arguments(call: pb.PipeCall) -> list[str]:
        return [f"[{', '.join(map(_pipe, call.pipes))}]" if call.pipes else "", *map(_argument, call.arguments)]

    return ".".join(_call(call.name, arguments(call)) for call in pipe.calls)


def _argument(constant: pb.Constant) -> str:
    return f"{constant.name}={constant.text}" if constant.name else constant.text


def _factored(names: Iterable[str]) -> Iterator[str]:
    """Neighbours that share a prefix as one item, so the order stays: `enc/[w, b]`."""
    for scope, neighbours in groupby(names, key=lambda name: "" if "(" in name else name[: name.find("/") + 1]):
        members = list(neighbours)
        if scope and len(members) > 1:
            prefix = "".join(f"{folder}/" for folder in _shared_start(member.split("/")[:-1] for member in members))
            yield f"{prefix}[{', '.join(member.removeprefix(prefix) for member in members)}]"
        else:
            yield from members


def _shared_start(paths: Iterable[list[str]]) -> list[str]:
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*paths, strict=False))]


def _escape(text: str) -> str:
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
