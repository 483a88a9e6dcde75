"""A task's steps in the form that runs: each op with its call, and each block with the queue ends that it needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from airflow_pipeplugin.plan import plan_pb2 as pb
from airflow_pipeplugin.plan.calls import Call
from airflow_pipeplugin.runtime.steps.channels import Channels, End


@dataclass(slots=True)
class Node:
    """A loop has one child, its body. Instances have three: setup, body and finish."""

    kind: pb.Step.Kind
    step: pb.Step
    children: Sequence[Node] = ()
    reporters: Sequence[Node] = ()
    call: Call | None = None
    debug: bool = False
    ends: frozenset[End] = frozenset()  # to be held from before it starts
    own_queues: frozenset[str] = frozenset()  # those with both ends under it
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)


def build(root: pb.Step, calls: Sequence[Call], channels: Channels) -> Node:
    return _block(pb.Step.SERIAL, root, [_node(root, iter(calls), channels, debug=False)])


def _node(step: pb.Step, calls: Iterator[Call], channels: Channels, *, debug: bool) -> Node:
    debug |= step.debug
    children = [_node(child, calls, channels, debug=debug) for child in step.steps]
    match step.kind:
        case pb.Step.OP:
            return Node(step.kind, step, call=next(calls), debug=debug)
        case pb.Step.STOP_IF:
            return Node(step.kind, step, reads=[step.reads[0].name])
        case pb.Step.PUT | pb.Step.GET | pb.Step.CLOSE:
            channels.declare(step.queue)
            ends = frozenset([] if step.kind == pb.Step.CLOSE else [(step.queue.name, step.kind)])
            return Node(step.kind, step, ends=ends, reads=[read.name for read in step.reads], writes=step.writes[:])
        case pb.Step.LOOP:
            body = _block(pb.Step.SERIAL, step, children)
            reporters, body.reporters = body.reporters, ()  # they run beside the whole loop
            ends = frozenset(end for end in body.ends if end[0] not in body.own_queues)  # those open anew in each pass
            return Node(step.kind, step, [body], reporters, ends=ends)
        case pb.Step.INSTANCES:
            setup = [child for child in children if child.step.kind == pb.Step.SETUP]
            finish = [child for child in children if child.step.kind == pb.Step.FINISH]
            work = children[len(setup) : len(children) - len(finish)]
            return _block(step.kind, step, [_block(pb.Step.SERIAL, step, part) for part in (setup, work, finish)])
        case pb.Step.EVERY:
            return Node(step.kind, step, [_block(pb.Step.SERIAL, step, children)])
        case _:
            return _block(pb.Step.PARALLEL if step.kind == pb.Step.PARALLEL else pb.Step.SERIAL, step, children)


def _block(kind: pb.Step.Kind, step: pb.Step, children: Sequence[Node]) -> Node:
    ends = frozenset(end for child in children for end in child.ends)
    return Node(
        kind,
        step,
        children=[child for child in children if child.kind != pb.Step.EVERY],
        reporters=[child for child in children if child.kind == pb.Step.EVERY],
        ends=ends,
        own_queues=frozenset(name for name, role in ends if role == pb.Step.PUT and (name, pb.Step.GET) in ends),
    )
