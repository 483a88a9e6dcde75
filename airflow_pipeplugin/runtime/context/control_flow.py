"""Which instruction of a function may follow which. Their order does not tell: `except` blocks are moved to the end."""

import dis
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from functools import cache
from itertools import pairwise
from types import CodeType

type Edges = Mapping[int, list[int]]  # by offset

_NO_WAY_ON = ("JUMP_FORWARD", "JUMP_BACKWARD", "RAISE_VARARGS", "RERAISE", "RETURN_VALUE")
_CANNOT_FAIL = ("JUMP", "NOP", "NOT_TAKEN", "POP_", "EXTENDED_ARG")


@cache
def instructions(code: CodeType) -> dict[int, dis.Instruction]:
    """By offset, in order."""
    return {op.offset: op for op in dis.get_instructions(code)}


@cache
def successors(code: CodeType) -> Edges:
    """The next instruction comes first, where there is a way on to it."""
    ops = instructions(code)
    edges = {at: [op.argval] if op.opcode in dis.hasjump else [] for at, op in ops.items()}
    for at, following in pairwise(ops):
        if not ops[at].opname.startswith(_NO_WAY_ON):
            edges[at].insert(0, following)
    for handler in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        for at in range(handler.start, handler.end):
            if at in ops and not ops[at].opname.startswith(_CANNOT_FAIL):
                edges[at].append(handler.target)
    return edges


@cache
def predecessors(code: CodeType) -> Edges:
    edges = defaultdict(list)
    for at, targets in successors(code).items():
        for target in targets:
            edges[target].append(at)
    return edges


def reached(edges: Edges, starts: Iterable[int], avoiding: Container[int] = ()) -> set[int]:
    found, pending = set(), list(starts)
    while pending:
        if (at := pending.pop()) not in found and at not in avoiding:
            found.add(at)
            pending += edges[at]
    return found
