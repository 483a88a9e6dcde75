"""A task as the user declares it, before it is linked to the job's other tasks."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.calls import Call, Names, as_names
from airflow_pipeplugin.plan.constants import constant, redact
from airflow_pipeplugin.plan.findings import here
from airflow_pipeplugin.plan.flow import Flow
from airflow_pipeplugin.plan.steps import Step, output_problems, whole_number

if TYPE_CHECKING:
    from airflow_pipeplugin.data.pipe import Pipe

_LEGAL_NAME = re.compile(r"[\w-]{1,200}")
_OUR_OPTIONS = {"task_id": "`name=`", "trigger_rule": "`always=True`"}


@dataclass(frozen=True, eq=False)
class Declaration:
    """The task's message, whose inputs have no writers yet, and what goes beside it."""

    message: pb.Task
    body: "Pipe | Sequence[Call]"
    options: dict[str, Any] = field(default_factory=dict)


def declare(
    group: str,
    name: str,
    body: "Pipe | Step",
    *,
    outputs: Names | None = None,
    after: Iterable[str] = (),
    node: str | None = None,
    version: object = None,
    always: bool = False,
    workers: int | None = None,
    shards: int = 1,
    **options: Any,
) -> Declaration:
    """What does not fit goes into the task's `problems`, so that the analyzer reports everything in one pass."""
    if not isinstance(name, str):
        raise TypeError(f"a task's name must be a string, not {type(name).__name__}; call `add(name, pipe_or_step)`")
    task = pb.Task(id=f"{group}.{name}", group=group, name=name, location=here(), after=after, node=node)
    complain = task.problems.append
    task.always = bool(always)
    task.workers = whole_number("workers", 1 if workers is None else workers, 0, complain)
    task.shards = whole_number("shards", shards, 1, complain)
    if version is not None:
        task.version = str(version)
    if not _LEGAL_NAME.fullmatch(name):
        complain(f"{name!r} cannot name a task; give it a `name` of up to 200 letters, digits, '_' and '-'")
    if always and group != "exit":
        complain("only an exit task can have `always=True`; move it to `job.exit`")
    _check_options(options, complain)

    if isinstance(body, Step):
        _take_steps(task, body, outputs)
        return Declaration(task, body.calls, options)
    _take_pipe(task, body, outputs)
    return Declaration(task, body, options)


def _check_options(options: dict[str, Any], complain: Callable[[str], None]) -> None:
    if options.get("retries") is not None:
        whole_number("retries", options["retries"], 0, complain)
    for option, ours in _OUR_OPTIONS.items():
        if option in options:
            complain(f"the job sets `{option}` itself; use {ours}")


def _take_steps(task: pb.Task, root: Step, outputs: Names | None) -> None:
    task.step.CopyFrom(root.message)
    flow = Flow(task.step, outputs=as_names(outputs or ()))
    task.outputs.extend(flow.written & {task.name} if outputs is None else as_names(outputs))
    if task.outputs != task.step.writes:  # or the op has said so already
        task.problems.extend(output_problems(task.outputs))
    for name in task.outputs:
        if name not in flow.written:
            task.problems.append(f"no step writes the output {name!r}; write it or take it out of `outputs`")
    if task.workers != 1 or task.shards != 1:
        task.problems.append("`workers` and `shards` are for a pipe with a sink; give `workers` to `ctx.feed` instead")

    inputs: dict[str, pb.Input] = {}
    for read in flow.outer_reads:
        if read.name not in inputs:
            inputs[read.name] = task.inputs.add(name=read.name, optional=True, history=read.history)
        inputs[read.name].optional &= read.optional
        if inputs[read.name].history != read.history:
            task.problems.append(f"{read.name!r} is read both as a History and as a value; use the History's last item")
    for name in task.outputs:
        if name in flow.written and name not in flow.sure and name not in inputs:
            task.inputs.add(name=name, optional=True, carried=True)


def _take_pipe(task: pb.Task, pipe: "Pipe", outputs: Names | None) -> None:
    task.outputs.extend([task.name] if outputs is None else as_names(outputs))
    task.problems.extend(output_problems(task.outputs))
    task.inputs.extend(pb.Input(name=name) for name in sorted(set(pipe.blob_names())))
    task.pipe.remembers = pipe.remembers
    task.pipe.sources.extend(_path(path) for path in pipe.source_paths() if isinstance(path, str | os.PathLike))
    task.pipe.calls.extend(_calls(pipe))
    if pipe.sink is None:
        task.problems.append("the pipe has no sink; end it with `.write_parquet()` or `.write_jsonl()`")
    elif isinstance(pipe.sink.path, str | os.PathLike):
        task.pipe.sink = _path(pipe.sink.path)
    if len(task.outputs) > 1:
        task.problems.append("a pipe has one output, its dataset; name only one in `outputs`")
    if task.shards > 1 and (problem := pipe.shard_problem()):
        task.problems.append(problem)


def _calls(pipe: "Pipe") -> Iterator[pb.PipeCall]:
    mixed = [pb.Pipe(calls=_calls(part)) for part in pipe.inputs]
    for name, args, kwargs in pipe.calls():
        arguments = [*map(constant, args[bool(mixed) :]), *(constant(value, key) for key, value in kwargs.items())]
        yield pb.PipeCall(name=name, arguments=arguments, pipes=mixed)
        mixed = []


def _path(path: str | os.PathLike[str]) -> str:
    return redact(os.fspath(path))
