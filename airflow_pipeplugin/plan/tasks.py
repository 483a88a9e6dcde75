"""Writes a task's body into its message, with the inputs and outputs that follow from it.

What does not fit goes into the task's `problems`, so that the analyzer reports everything in one pass.
"""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from airflow_pipeplugin.arguments import Names, as_names
from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.checks.flow import Flow
from airflow_pipeplugin.plan.constants import constant
from airflow_pipeplugin.plan.secrets import redact
from airflow_pipeplugin.plan.steps import Step, output_problems

if TYPE_CHECKING:
    from airflow_pipeplugin.data.pipe import Pipe


def set_steps(task: pb.Task, root: Step, outputs: Names | None) -> None:
    task.step.CopyFrom(root.message)
    flow = Flow(task.step, outputs=set(as_names(outputs or ())))
    task.outputs.extend(flow.written & {task.name} if outputs is None else as_names(outputs))
    if task.outputs != task.step.writes:  # or the op has said so already
        task.problems.extend(output_problems(task.outputs))
    for name in task.outputs:
        if name not in flow.written:
            task.problems.append(f"no step writes the output {name!r}; write it or take it out of `outputs`")
    if task.workers != 1 or task.shards != 1:
        task.problems.append("`workers` and `shards` are for a pipe with a sink; give `workers` to `ctx.feed` instead")
    _set_inputs(task, flow)


def set_pipe(task: pb.Task, pipe: Pipe, outputs: Names | None) -> None:
    task.outputs.extend([task.name] if outputs is None else as_names(outputs))
    task.problems.extend(output_problems(task.outputs))
    task.inputs.extend(pb.Input(name=name) for name in sorted(pipe.blob_names()))
    task.pipe.remembers = pipe.remembers
    task.pipe.sources.extend(_path(path) for path in pipe.source_paths() if isinstance(path, (str, os.PathLike)))
    task.pipe.calls.extend(_calls(pipe))
    if pipe.sink is None:
        task.problems.append("the pipe has no sink; end it with `.write_parquet()` or `.write_jsonl()`")
    elif isinstance(pipe.sink.path, (str, os.PathLike)):
        task.pipe.sink = _path(pipe.sink.path)
    if len(task.outputs) > 1:
        task.problems.append("a pipe has one output, its dataset; name only one in `outputs`")
    if task.shards > 1 and (problem := pipe.shard_problem()):
        task.problems.append(problem)


def _set_inputs(task: pb.Task, flow: Flow) -> None:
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


def _calls(pipe: Pipe) -> Iterator[pb.PipeCall]:
    for index, (name, args, kwargs) in enumerate(pipe.calls()):
        call = pb.PipeCall(name=name)
        if index == 0 and pipe.inputs:  # a mix, whose first argument is its pipes
            call.pipes.extend(pb.Pipe(calls=_calls(mixed)) for mixed in pipe.inputs)
        else:
            call.arguments.extend(map(constant, args))
        call.arguments.extend(constant(value, key) for key, value in kwargs.items())
        yield call


def _path(path: str | os.PathLike[str]) -> str:
    return redact(os.fspath(path))
