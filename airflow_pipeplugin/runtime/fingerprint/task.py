"""A task's fingerprint: for each thing that its result depends on, a short description."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.calls import Need
from airflow_pipeplugin.plan.model import CompiledJob
from airflow_pipeplugin.plan.printer import print_step
from airflow_pipeplugin.runtime.fingerprint import bytecode
from airflow_pipeplugin.runtime.fingerprint.reach import Reach, digest

Fingerprint = dict[str, str]

PARAMS_IN_PATHS = "a path template with params"
_SHOWN_CHANGES = 6

# What tasks did to the values they reach, such as a cache or a counter: (job, task, label, after) -> before.
_own_changes: dict[tuple[str, str, str, str], str | None] = {}


def code_of(compiled: CompiledJob, task: pb.Task) -> Fingerprint:
    """The part that depends on neither the run nor the epoch."""
    found = _reach(compiled, task)
    pristine = {
        label: _own_changes.get((compiled.plan.name, task.id, label, text), text) for label, text in found.items()
    }
    return {label: text for label, text in pristine.items() if text is not None}


@contextmanager
def code_held(compiled: CompiledJob) -> Iterator[dict[str, Fingerprint]]:
    """Every task's code, for tasks that share a process. What they change while they run is no change of code."""
    codes = {task.id: code_of(compiled, task) for task in compiled.tasks.values()}
    try:
        yield codes
    finally:
        for task in compiled.tasks.values():
            if compiled.pipe(task) is None or not task.workers:  # else its functions ran in other processes
                for label, text in _reach(compiled, task).items():
                    if text != (before := codes[task.id].get(label)):
                        _own_changes[compiled.plan.name, task.id, label, text] = before


def inputs_only_for_workers(compiled: CompiledJob, task: pb.Task) -> set[str]:
    """The blobs and params that a function task uses for nothing but a number of workers."""
    calls = compiled.calls(task)
    if len(calls) != 1 or not isinstance(function := calls[0].function, FunctionType):
        return set()
    parameters = function.__code__.co_varnames
    given = {**dict(zip(parameters, calls[0].args, strict=False)), **calls[0].kwargs}
    inputs = {name for name, need in given.items() if isinstance(need, Need) and need.name == name}
    return inputs.intersection(bytecode.read(function.__code__).only_for_workers) if inputs else set()


def summary(fingerprint: Fingerprint) -> str:
    return digest(json.dumps(fingerprint, sort_keys=True))


def differences(saved: Fingerprint, current: Fingerprint) -> str:
    """What changed, in words; empty if nothing did."""
    changed = [label for label in {**saved, **current} if saved.get(label) != current.get(label)]
    told = [
        f"{label} changed (saved: {saved.get(label, 'none')}; current: {current.get(label, 'none')})"
        for label in changed[:_SHOWN_CHANGES]
    ]
    return ", ".join(told) + (f", and {len(changed) - len(told)} more" if len(changed) > len(told) else "")


def _reach(compiled: CompiledJob, task: pb.Task) -> Fingerprint:
    known = {"the job's seed": str(compiled.seed), "the list of outputs": ", ".join(task.outputs)}
    if task.HasField("version"):
        return {**known, "the version": task.version}
    reach = Reach()
    if pipe := compiled.pipe(task):
        for call in pipe.calls():
            reach.add(f"the pipe's call to {call.name}", [call.args, call.kwargs])
    else:
        known["the steps"] = digest(print_step(task.step))
    for op in compiled.calls(task):
        reach.add("the function", op.function)
        for name, value in op.constants.items():
            reach.add(f"the constant {name}", value)
    return {**known, **reach.entries, **({PARAMS_IN_PATHS: "yes"} if reach.has_params_template else {})}
