"""Runs a tree of steps. A function task is a tree of one op."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.model import CompiledJob
from airflow_pipeplugin.plan.printer import print_step
from airflow_pipeplugin.runtime.steps.channels import Channels
from airflow_pipeplugin.runtime.steps.ops import invoke, name_outputs
from airflow_pipeplugin.runtime.steps.threads import Halted, Threads
from airflow_pipeplugin.runtime.steps.tree import Node, build

Ended = frozenset[str]  # what a step returns: the queues whose end makes it leave its loop
_NONE: Ended = frozenset()


def run_steps(compiled: CompiledJob, task: pb.Task, blobs: dict[str, Any], ctx: Any) -> dict[str, Any]:
    """The task's outputs. One that its steps ended without writing, and that it was not given, is left out.

    The steps write into `blobs`, so that a `Blob` in a pipe that an op feeds stands for what earlier ops wrote.
    """
    histories = {blob.name: blobs.pop(blob.name) for blob in task.inputs if blob.history and blob.name in blobs}
    runner = _Runner(histories, ctx)
    root = build(task.step, compiled.calls(task), runner.channels)
    runner.channels.hold(root.ends)
    # Only this thread can commit. If no op needs that, it stays free to see a reporter fail during a long op.
    in_thread = _has_reporter(root) and not any(call.takes_context for call in compiled.calls(task))
    runner.threads.run_root(partial(runner.run, root, _Scope(blobs, _Exit())), in_thread=in_thread)
    return {name: blobs[name] for name in task.outputs if name in blobs}


def should_stop(compiled: CompiledJob, condition: pb.Task, blobs: Mapping[str, Any], ctx: Any) -> bool:
    return bool(invoke(compiled.calls(condition)[0], blobs, blobs, ctx))


def _has_reporter(node: Node) -> bool:
    return bool(node.reporters) or any(map(_has_reporter, node.children))


@dataclass(slots=True)
class _Exit:
    """What a `StopIf` leaves: a loop, an instance or the task. Leaving one also leaves all those inside it."""

    outer: _Exit | None = None
    taken: bool = False

    def is_taken(self) -> bool:
        return self.taken or (self.outer is not None and self.outer.is_taken())


@dataclass(frozen=True, slots=True)
class _Scope:
    blobs: MutableMapping[str, Any]
    exit: _Exit
    reporting: bool = False


class _Runner:
    """A step's queue ends are held for it before it starts, and it releases them by the time it returns."""

    def __init__(self, histories: Mapping[str, Any], ctx: Any) -> None:
        self.histories, self.ctx = histories, ctx
        self.channels = Channels()
        self.threads = Threads(self.channels)

    def run(self, node: Node, scope: _Scope) -> Ended:
        if self.threads.failure is not None:
            raise Halted
        return _HANDLERS[node.kind](self, node, scope)

    def _op(self, node: Node, scope: _Scope) -> Ended:
        call = node.call
        assert call is not None
        if scope.reporting and not all(r.optional or r.history or r.name in scope.blobs for r in node.step.reads):
            return _NONE  # there is nothing to report yet
        if node.debug:
            self.ctx.log.info("running %s", print_step(node.step).splitlines()[-1].strip())
        scope.blobs.update(name_outputs(call, invoke(call, scope.blobs, self.histories, self.ctx)))
        return _NONE

    def _stop_if(self, node: Node, scope: _Scope) -> Ended:
        if scope.blobs.get(node.reads[0]):  # only a reporter's can be missing
            self._take(scope.exit)
        return _NONE

    def _put(self, node: Node, scope: _Scope) -> Ended:
        name, record = node.step.queue.name, tuple(scope.blobs[blob] for blob in node.reads)
        delivered = self.channels.put(name, record, partial(self._is_halted, scope))
        self.channels.release(node.ends)
        return _NONE if delivered else frozenset([name])

    def _get(self, node: Node, scope: _Scope) -> Ended:
        name, count = node.step.queue.name, node.step.count
        records = self.channels.get(name, count or 1, partial(self._is_halted, scope))
        self.channels.release(node.ends)
        if not records:
            return frozenset([name])
        values = map(list, zip(*records, strict=True)) if count else records[0]
        scope.blobs.update(zip(node.writes, values, strict=True))
        return _NONE

    def _close(self, node: Node, scope: _Scope) -> Ended:
        self.channels.close(node.step.queue.name)
        return _NONE

    def _serial(self, node: Node, scope: _Scope) -> Ended:
        self._hand_down(node)
        ended, children = _NONE, iter(node.children)
        with self._reporters(node, scope):
            for child in children:
                ended = self.run(child, scope)
                if ended or scope.exit.is_taken():
                    break
            for skipped in children:
                self.channels.release(skipped.ends)
        return ended

    def _parallel(self, node: Node, scope: _Scope) -> Ended:
        self._hand_down(node)
        with self._reporters(node, scope):
            endings = self.threads.run_all([partial(self.run, child, scope) for child in node.children])
        return _NONE.union(*endings) - node.own_queues

    def _loop(self, node: Node, scope: _Scope) -> Ended:
        [body], scope = node.children, replace(scope, exit=_Exit(scope.exit))
        with self._reporters(node, scope):
            for _ in range(node.step.count) if node.step.HasField("count") else repeat(0):
                if scope.exit.is_taken():
                    break
                for name in body.own_queues:
                    self.channels.reopen(name)
                self.channels.hold(body.ends)
                if self.run(body, scope):
                    break
            self.channels.release(node.ends)
        return _NONE

    def _instances(self, node: Node, scope: _Scope) -> Ended:
        count = node.step.count
        self._hand_down(node, count)
        blobs = [scope.blobs] if count == 1 else [ChainMap({}, scope.blobs) for _ in range(count)]
        endings = self.threads.run_all([partial(self._instance, node, replace(scope, blobs=own)) for own in blobs])
        if any(stopped for _, stopped in endings):
            self._take(scope.exit)
        return _NONE.union(*(ended for ended, _ in endings))

    def _instance(self, node: Node, scope: _Scope) -> tuple[Ended, bool]:
        """Also says whether it met a `StopIf`. No stop from elsewhere cuts its setup or its finish short."""
        setup, body, finish = node.children
        exits = _Exit(), _Exit(scope.exit), _Exit()
        ended = self.run(setup, replace(scope, exit=exits[0]))
        if ended or exits[0].taken:
            self.channels.release(body.ends)
        else:
            ended = self.run(body, replace(scope, exit=exits[1]))
        ended |= self.run(finish, replace(scope, exit=exits[2]))
        return ended, any(own.taken for own in exits)

    def _reporters(self, node: Node, scope: _Scope) -> AbstractContextManager[None]:
        if not node.reporters:
            return nullcontext()
        return self.threads.reporting([(r.step.seconds, partial(self._report, r, scope)) for r in node.reporters])

    def _report(self, reporter: Node, scope: _Scope) -> None:
        own = _Scope(scope.blobs, _Exit(), reporting=True)
        self.run(reporter.children[0], own)
        if own.exit.taken:
            self._take(scope.exit)

    def _hand_down(self, node: Node, copies: int = 1) -> None:
        if node.ends:
            self.channels.hold([end for child in node.children for end in child.ends] * copies)
            self.channels.release(node.ends)

    def _take(self, way_out: _Exit) -> None:
        way_out.taken = True
        self.channels.wake()

    def _is_halted(self, scope: _Scope) -> bool:
        return self.threads.failure is not None or scope.exit.is_taken()


_HANDLERS = {
    pb.Step.OP: _Runner._op,
    pb.Step.STOP_IF: _Runner._stop_if,
    pb.Step.PUT: _Runner._put,
    pb.Step.GET: _Runner._get,
    pb.Step.CLOSE: _Runner._close,
    pb.Step.SERIAL: _Runner._serial,
    pb.Step.PARALLEL: _Runner._parallel,
    pb.Step.LOOP: _Runner._loop,
    pb.Step.INSTANCES: _Runner._instances,
}
