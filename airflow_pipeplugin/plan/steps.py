"""The steps that users build. Each makes its part of the plan at once, so compiling a job only copies it."""

import copy
import datetime
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from airflow_pipeplugin.arguments import Names, as_name, as_names, as_seconds, whole_number
from airflow_pipeplugin.data.references import Blob
from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.calls import CONTEXT, Call, Inputs, bind, name_of, preset
from airflow_pipeplugin.plan.constants import constant
from airflow_pipeplugin.plan.feeds import fed_inputs
from airflow_pipeplugin.plan.findings import here

MAX_DEPTH = 90  # protobuf reads no message that is nested more than 100 deep


class Step:
    """A part of a task: its message, the calls of the ops under it in the same order, and the paths that they feed."""

    def __init__(self, kind: pb.Step.Kind, steps: Sequence[Step] = (), **fields: Any) -> None:
        for step in steps:
            if not isinstance(step, Step):
                raise TypeError(f"expected a step, not {type(step).__name__}; wrap a function in Op, a list in Serial")
        self.depth: int = 1 + max((step.depth for step in steps), default=0)
        if self.depth > MAX_DEPTH:
            raise ValueError(f"steps nest at most {MAX_DEPTH} deep; give a long sequence to one Serial(*steps)")
        self.calls: list[Call] = [call for step in steps for call in step.calls]
        self.paths: list[str] = [path for step in steps for path in step.paths]
        self.message = pb.Step(kind=kind, location=here(), **fields)
        for step in steps:
            self.message.steps.add().CopyFrom(step.message)
        if kind == pb.Step.STOP_IF or (kind != pb.Step.LOOP and any(step.message.stops for step in steps)):
            self.message.stops = True

    def _set_count(self, name: str, value: Any, least: int) -> None:
        self.message.count = whole_number(name, value, least, self.message.problems.append)


class Op(Step):
    """One call of `fn`.

    By default its parameters name the input blobs, and its one output is named after it. A list of `inputs` fills the
    parameters in order, and a dict maps parameters to blobs. Several `outputs` are returned as a tuple.
    """

    def __init__(
        self, fn: Callable[..., Any], /, inputs: Inputs | None = None, outputs: Names | None = None, **constants: Any
    ) -> None:
        call = bind(fn, inputs, outputs, constants)
        reads = [pb.Read(name=need.name, optional=need.optional, history=need.history) for need in call.needs()]
        fed_blobs, fed_paths = fed_inputs(call)
        reads += [pb.Read(name=name) for name in fed_blobs if all(read.name != name for read in reads)]
        leading = fn.args if isinstance(fn, functools.partial) else ()
        shown = {name: value for name, value in {**preset(fn), **constants}.items() if not isinstance(value, Blob)}
        super().__init__(
            pb.Step.OP,
            function=name_of(fn),
            reads=reads,
            writes=call.outputs,
            constants=[*map(constant, leading), *(constant(value, name) for name, value in shown.items())],
            problems=call.problems + output_problems(call.outputs),
        )
        self.calls, self.paths = [call], fed_paths


class Serial(Step):
    """The steps, one after another."""

    def __init__(self, *steps: Step) -> None:
        super().__init__(pb.Step.SERIAL, steps)


class Parallel(Step):
    """The steps at once, each in a thread."""

    def __init__(self, *steps: Step) -> None:
        super().__init__(pb.Step.PARALLEL, steps)


class Loop(Step):
    """The steps in order, `times` times or until a `StopIf` or a queue ends the loop."""

    def __init__(self, *steps: Step, times: int | None = None) -> None:
        super().__init__(pb.Step.LOOP, steps)
        if times is not None:
            self._set_count("times", times, 0)


class Instances(Step):
    """`n` copies of the steps at once, each with its own scratch blobs, and its own `setup` and `finish`."""

    def __init__(self, n: int, *steps: Step, setup: Step | None = None, finish: Step | None = None) -> None:
        before = [] if setup is None else [Step(pb.Step.SETUP, [setup])]
        after = [] if finish is None else [Step(pb.Step.FINISH, [finish])]
        super().__init__(pb.Step.INSTANCES, [*before, *steps, *after])
        self._set_count("the number of instances", n, 1)


class StopIf(Step):
    """If the blob is true, leave the innermost loop or, outside any, the task's steps."""

    def __init__(self, blob: str) -> None:
        if not isinstance(blob, str):
            raise TypeError(f"StopIf takes a blob's name, not {type(blob).__name__}; have an Op write that blob")
        super().__init__(pb.Step.STOP_IF, reads=[pb.Read(name=blob)])


class Every(Step):
    """A reporter: runs the steps at this interval beside its siblings, and once more when they end."""

    def __init__(self, seconds: float | datetime.timedelta, *steps: Step) -> None:
        super().__init__(pb.Step.EVERY, steps, seconds=as_seconds("Every's interval", seconds))
        if not 0 < self.message.seconds < math.inf:
            self.message.problems.append(f"Every's interval must be above 0 seconds, not {seconds!r}")


class Queue:
    """A bounded queue of records between branches of one task. Its methods make steps."""

    def __init__(self, name: str, fields: Names, capacity: int) -> None:
        if not hasattr(capacity, "__index__"):
            raise TypeError(f"a queue's capacity must be a whole number of records, not {capacity!r}")
        self.name, self.fields, self.capacity = as_name("a queue's name", name), as_names(fields), capacity

    def put(self, *names: str) -> Step:
        """Add a record made of these blobs, one for each field. Leaves its loop once all readers have ended."""
        return self._step(pb.Step.PUT, reads=[pb.Read(name=name) for name in as_names(names)])

    def get(self, *names: str, n: int | None = None) -> Step:
        """Take a record into these blobs, or `n` records as lists. Leaves its loop on a closed, empty queue."""
        step = self._step(pb.Step.GET, writes=as_names(names), problems=output_problems(names))
        if n is not None:
            step._set_count("n", n, 1)
        return step

    def close(self) -> Step:
        """Close the queue before its writers end. Readers still get what it holds; a later `put` is an error."""
        return self._step(pb.Step.CLOSE)

    def _step(self, kind: pb.Step.Kind, **fields: Any) -> Step:
        return Step(kind, queue=pb.Queue(name=self.name, fields=self.fields, capacity=self.capacity), **fields)


def debug(step: Step) -> Step:
    """The same steps, logging each op before it runs."""
    if not isinstance(step, Step):
        raise TypeError(f"debug takes a step, not {type(step).__name__}")
    logged = copy.copy(step)
    logged.message = copy.deepcopy(step.message)
    logged.message.debug = True
    return logged


def output_problems(names: Sequence[str]) -> list[str]:
    problems = [
        f"{name!r} cannot name a blob; choose a printable name other than {CONTEXT!r}"
        for name in names
        if name in ("", CONTEXT) or not name.isprintable()
    ]
    if len(set(names)) < len(names):
        problems.append(f"the outputs {list(names)} name one blob twice; give each its own name")
    return problems
